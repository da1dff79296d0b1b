"""Decides whether a failure that only one tree shows is that tree's own.

A harmless change of policy can move an old defect to another history. So the failure is excused if
the other tree fails in the same way on some other trace: with the same symptom, the same state, the
same last steps in the life of the guilty block or request, and no further precondition.

Where the listed defects have patches that apply, those decide instead: what none cures is new.
"""

from collections.abc import Iterable
from typing import NamedTuple

from pagedcheck.properties.gate.evidence import Failure, departure, failure_in
from pagedcheck.properties.gate.remedies import Remedies
from pagedcheck.properties.gate.side import Side
from pagedcheck.properties.generate.plan import RUNNER_COST
from pagedcheck.properties.runner import tries_for
from pagedcheck.properties.search.known import Known
from pagedcheck.properties.shrink.scenarios import shrink
from pagedcheck.spec.finding import Symptom
from pagedcheck.spec.scenario import Scenario


class Label(NamedTuple):
    failure: Failure
    elsewhere: Failure | None = None
    """The same failure on the other tree. Without one, the defect is this tree's own."""
    num_searched: int = 0
    """The neighbours that did not show it there. 0 if no policy can have led to it."""
    defect: str | None = None
    """The other tree has this listed defect too, and its patch cures the failure here."""


class _Excused(Exception):
    def __init__(self, label: Label) -> None:
        self.label = label


class Labeller:
    def __init__(self, here: Side, there: Side, known: Iterable[Known] = ()) -> None:
        """`known` are defects of both trees."""
        self.here, self.there = here, there
        self.remedies = Remedies(here.pool, list(known))
        self._failures_there: dict[Symptom, list[Failure]] = {}

    def label(self, scenario: Scenario, symptom: Symptom, neighbours: range) -> Label | None:
        """For a scenario that breaks an invariant here and not there. None if it does not repeat.
        With no neighbours to search, nothing excuses it.
        """
        failure, has_departed = self._examine(scenario, symptom)
        if failure is None:
            return None
        may_have_moved = bool(neighbours) and has_departed
        # The excuses go from cheap to dear: a patch, a failure already seen on the other tree, the
        # same two once it is shrunk, and last a search of its neighbours there.
        if may_have_moved and (defect := self.remedies.defect_behind(failure.finding)):
            return Label(failure, defect=defect)
        may_match = may_have_moved and not self.remedies.are_decisive(symptom)
        if may_match and (elsewhere := self._seen_there(failure)):
            return Label(failure, elsewhere)
        try:
            small = self._shrink(failure, may_excuse=may_match)
        except _Excused as excuse:
            return self._remembered(excuse.label)
        shrunk, still_departs = self._examine(small, symptom)
        failure = shrunk or failure
        if not (may_have_moved and still_departs):
            return Label(failure)
        defect = self.remedies.defect_behind(failure.finding, is_shrunk=True)
        if defect or not may_match:
            return Label(failure, defect=defect)
        if failure.finding.scenario.config.runner:
            neighbours = neighbours[::RUNNER_COST]
        elsewhere = self._seen_there(failure) or self.there.failure_near(failure, neighbours)
        return self._remembered(Label(failure, elsewhere, 0 if elsewhere else len(neighbours)))

    def _examine(self, scenario: Scenario, symptom: Symptom) -> tuple[Failure | None, bool]:
        """And whether the trees decided anything differently before it. If they did not, no policy
        led there: the changed lines alone make the difference.
        """
        ours, theirs = self.here.recorded(scenario), self.there.recorded(scenario)
        failure = failure_in(scenario, ours, symptom, self.here.unshared)
        return failure, bool(failure and departure(ours, theirs, failure.finding.violation))

    def _shrink(self, failure: Failure, may_excuse: bool) -> Scenario:
        """For as long as the trees disagree, so that it can't turn into an old defect on the way.

        A candidate that both trees fail is the nearest place to look for the same failure there.
        """
        best, symptom = failure.finding.scenario, failure.finding.violation.symptom

        def only_here(candidate: Scenario) -> bool:
            nonlocal best
            if not self.here.shows(candidate, symptom):
                return False
            if not self.there.breaks(candidate, symptom[0]):
                best = candidate
                return True
            if may_excuse and (theirs := self.there.failure(candidate, symptom)):
                ours = self.here.failure(best, symptom)
                if ours is not None and theirs.explains(ours):
                    raise _Excused(Label(ours, theirs))
                self._failures_of(symptom).append(theirs)
            return False

        return shrink(best, only_here, tries_for(symptom))

    def _failures_of(self, symptom: Symptom) -> list[Failure]:
        if symptom not in self._failures_there:
            alike = (each.scenario for each in self.remedies.uncured(symptom))
            failures = (self.there.failure(scenario, symptom) for scenario in alike)
            self._failures_there[symptom] = list(filter(None, failures))
        return self._failures_there[symptom]

    def _seen_there(self, failure: Failure) -> Failure | None:
        seen = self._failures_of(failure.finding.violation.symptom)
        return next((each for each in seen if each.explains(failure)), None)

    def _remembered(self, label: Label) -> Label:
        if label.elsewhere is not None:
            self._failures_of(label.elsewhere.finding.violation.symptom).append(label.elsewhere)
        return label
