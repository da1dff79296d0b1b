"""Sorts what the searches of a gate show into new, known, existing and fixed."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pagedcheck.properties.gate.labelling import Label, Labeller
from pagedcheck.properties.gate.side import Side
from pagedcheck.properties.generate.neighbours import NEAR, REMOTE
from pagedcheck.properties.isolation import did_not_repeat
from pagedcheck.properties.search.batch import Witness
from pagedcheck.properties.search.guide import SMALL_CONTEXT
from pagedcheck.properties.search.known import Known
from pagedcheck.simulator.world import Outcome
from pagedcheck.spec.errors import MOVED, Unsupported
from pagedcheck.spec.finding import Cause, Finding, Status, Symptom
from pagedcheck.spec.scenario import Scenario
from pagedcheck.spec.trace import Trace

MAX_NEW = 5
"""The first settles the verdict, and each further one costs a search of base."""
COMMON_COUNT, COMMON_SHARE = 5, 0.1
"""If head gains a symptom this often, a defect that had only moved would show nearby on base."""
TRIED_ON_HEAD = 6
"""Of base's witnesses of a symptom, to see whether it is fixed."""


class Labelled(NamedTuple):
    finding: Finding
    label: Label | None = None
    """None if both trees fail its trace."""
    regression_of: Path | None = None


class Findings:
    def __init__(self, base: Side, head: Side, accepted: Collection[Cause] = ()) -> None:
        self.base, self.head, self.accepted = base, head, list(accepted)
        self.labeller = Labeller(head, base)
        self.labelled: list[Labelled] = []
        self.unlabelled: set[Symptom] = set()
        """Those that only head shows, past the most that are reported."""
        self.problem: str | None = None
        self._shared: dict[Symptom, Scenario] = {}
        self._gained: Counter[Symptom] = Counter()

    @property
    def new(self) -> list[Finding]:
        return [each.finding for each in self.labelled if each.finding.status == "new"]

    @property
    def own(self) -> list[Labelled]:
        """Those that only one of the trees has."""
        return [each for each in self.labelled if each.finding.status != "existing"]

    def add_known(self, traces: Mapping[Path, Trace], stop_at_first: bool) -> None:
        """A trace that fails only on head is a regression if it has a record of releases, as those
        of listed defects do. Without one it is the user's own, and accepts its finding.
        """
        self.head.ask_ahead(trace.scenario for trace in traces.values())
        failing = [
            (path, trace, Finding(trace.scenario, violation))
            for path, trace in traces.items()
            for violation in self.head.violations(trace.scenario)
            if trace.invariant in (None, violation.invariant)
        ]
        self.base.ask_ahead(trace.scenario for _, trace, _ in failing)
        old = [f for _, _, f in failing if self.base.breaks(f.scenario, f.violation.invariant)]
        shared = (Known(finding, path) for path, _, finding in failing if finding in old)
        self.labeller = Labeller(self.head, self.base, shared)
        gained = [(p, t, f) for p, t, f in failing if f not in old and self._is_judged(f.scenario)]
        self.accepted += [finding.cause for _, trace, finding in gained if not trace.is_listed]
        for path, trace, finding in gained:
            if not (stop_at_first and self.new):
                # A policy may move an open defect back onto its trace, but not a fixed one.
                may_have_moved = trace.is_listed and not trace.passes_on
                neighbours = range(REMOTE.stop if may_have_moved else 0)
                self._judge(finding, neighbours, path if trace.is_listed else None)

    def add(self, witnesses: Sequence[Witness], num_episodes: int, stop_at_first: bool) -> None:
        """Head's, in the order of their episodes. So timing changes no label."""
        self.head.remember(witnesses)
        gained = []
        for witness in witnesses:
            symptom, scenario = witness.cause.symptom, witness.scenario
            if self.base.breaks(scenario, symptom[0]):
                smallest = self._shared.get(symptom, scenario)
                self._shared[symptom] = min(smallest, scenario, key=_size)
            elif self._is_judged(scenario):
                gained.append(witness)
        self._gained.update(witness.cause.symptom for witness in gained)
        gained.sort(key=lambda each: (-self._gained[each.cause.symptom], _size(each.scenario)))
        for witness in gained:
            if stop_at_first and self.new:
                return
            count = self._gained[witness.cause.symptom]
            is_common = count >= max(COMMON_COUNT, COMMON_SHARE * num_episodes)
            self._judge(witness, NEAR if is_common else range(REMOTE.stop))

    def _is_judged(self, scenario: Scenario) -> bool:
        """An episode in which the adapter lost track of base says nothing of the change."""
        outcome = self.base.outcome(scenario)
        return not (isinstance(outcome, Unsupported) and str(outcome).startswith(MOVED))

    def _judge(self, shown: Witness | Finding, neighbours: range, path: Path | None = None) -> None:
        scenario, cause = shown.scenario, shown.cause
        if any(finding.violation.symptom == cause.symptom for finding in self.new):
            return
        if any(f.status == "known" and f.cause.explains(cause) for f, _, _ in self.labelled):
            return
        if len(self.new) >= MAX_NEW:
            self.unlabelled.add(cause.symptom)
        elif label := self.labeller.label(scenario, cause.symptom, neighbours):
            finding = replace(
                label.failure.finding, status=self._status(label), defect=label.defect
            )
            self.labelled.append(Labelled(finding, label, path))
        else:
            self.problem = did_not_repeat("An episode", cause.symptom[0])

    def _status(self, label: Label) -> Status:
        if label.elsewhere is not None or label.defect:
            return "existing"
        is_accepted = any(cause.explains(label.failure.finding.cause) for cause in self.accepted)
        return "known" if is_accepted else "new"

    def add_fixed(self, on_base: Iterable[Witness]) -> None:
        """A policy moves a defect off a few of its traces. A fix takes it off most of them."""
        by_symptom: dict[Symptom, list[Scenario]] = {}
        for witness in on_base:
            by_symptom.setdefault(witness.cause.symptom, []).append(witness.scenario)
        samples = {s: sorted(each, key=_size)[:TRIED_ON_HEAD] for s, each in by_symptom.items()}
        self.head.ask_ahead(scenario for sample in samples.values() for scenario in sample)
        labeller, count = Labeller(self.base, self.head), 0
        for symptom, sample in sorted(samples.items()):
            passing = [each for each in sample if not self.head.breaks(each, symptom[0])]
            # A head that refuses a trace, or ends it early in another way, has not fixed it.
            clean = [each for each in passing if _is_clean(self.head.outcome(each), self.new)]
            if 2 * len(clean) >= len(sample) and count < MAX_NEW:
                label = labeller.label(clean[0], symptom, NEAR)
                if label is not None and label.elsewhere is None:
                    self.labelled.append(
                        Labelled(replace(label.failure.finding, status="fixed"), label)
                    )
                    count += 1

    def reported(self) -> list[Labelled]:
        """Of those that exist on base too, one for each symptom, and as small as it came."""
        own = self.own
        moved = {
            each.finding.violation.symptom: each for each in self.labelled[::-1] if each not in own
        }
        for symptom, scenario in self._shared.items():
            if symptom not in moved and (violation := self.head.shows(scenario, symptom)):
                finding = Finding(scenario, violation, "existing")
                defect = self.labeller.remedies.defect_behind(finding)
                moved[symptom] = Labelled(replace(finding, defect=defect))
        return own + [moved[symptom] for symptom in sorted(moved)]


def _is_clean(outcome: Outcome | Unsupported, new: Iterable[Finding]) -> bool:
    if isinstance(outcome, Unsupported):
        return False
    symptoms = {finding.violation.symptom for finding in new}
    return not any(each.symptom in symptoms for each in outcome.violations)


def _size(scenario: Scenario) -> tuple[int, int]:
    return scenario.config.max_model_len > SMALL_CONTEXT, len(scenario.events)
