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


def loads_any(runner: Runner, plan: Plan, paths: Collection[str]) -> bool:
    """Much is imported on first use. So each feature and option gets an episode with the simulated
    worker, and then one with each of vLLM's own that the plan has.
    """
    names = (*plan.features, *OPTIONS)
    real = [name for name in ("runner", "connector-workers") if name in plan.features]
    pairs = [(name, name) for name in names] + [(name, own) for own in real for name in names]
    for index, pair in enumerate(pairs):
        scenario = plan.episode(index, pairs=[pair], pins=runner.pins)
        if first_problem(scenario) is None:
            runner.play(replace(scenario, events=scenario.events[:FIRST_EVENTS]), hasty=True)
        if not loaded_modules().keys().isdisjoint(paths):
            return True
    return False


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
