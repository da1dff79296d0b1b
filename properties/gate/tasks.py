"""The gate's work next to the code under test."""

from collections import defaultdict
from collections.abc import Collection

from msgspec.structs import replace

from pagedcheck.adapters.trees.live_code import loaded_modules
from pagedcheck.properties.branches.sites import Branch
from pagedcheck.properties.gate.evidence import Failure, failure_in
from pagedcheck.properties.generate.neighbours import neighbours
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.features import OPTIONS
from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.scenario import Scenario

FIRST_EVENTS = 3
"""Enough to import what a configuration needs."""


def files_loaded(runner: Runner, plan: Plan) -> set[str]:
    """After an episode with each feature and option, since much is imported on first use."""
    for index, name in enumerate((*plan.features, *OPTIONS)):
        scenario = plan.episode(index, pairs=[(name, name)], pins=runner.pins)
        if first_problem(scenario) is None:
            runner.play(replace(scenario, events=scenario.events[:FIRST_EVENTS]), hasty=True)
    return set(loaded_modules())


def branches_run(
    runner: Runner, scenario: Scenario, watched: Collection[Branch]
) -> dict[int, set[Branch]]:
    """By the journal entry of the step that they ran in, or before."""
    ran: dict[int, set[Branch]] = defaultdict(set)
    take = runner.branches.take

    class Notes(Observer):
        def on_step(self, step: object) -> None:
            ran[self._episode.moment] |= take()

        on_retire = on_step

    runner.branches.watch(watched)
    runner.backend.forget_configurations()
    runner.observers.append(Notes)
    try:
        outcome = runner.play(scenario, record=True)
    finally:
        runner.observers.pop()
    ran[0 if isinstance(outcome, Unsupported) else len(outcome.journal)] |= take()
    return dict(ran)


def failure_near(
    runner: Runner, failure: Failure, numbers: range, unshared: Collection[str]
) -> Failure | None:
    """The first of these neighbours on which the target fails in the same way."""
    symptom = failure.finding.violation.symptom
    for scenario in neighbours(failure.finding.scenario, numbers):
        if runner.violation(scenario, symptom):
            outcome = runner.play(scenario, record=True)
            assert not isinstance(outcome, Unsupported)
            found = failure_in(scenario, outcome, symptom, unshared)
            if found is not None and found.is_like(failure):
                return found
    return None
