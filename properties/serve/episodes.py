"""The episodes of one deployment. This runs next to the code under test."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from pagedcheck.properties.cures import Broken, Remedy, left_broken, recognise
from pagedcheck.properties.generate.configs import draw_config
from pagedcheck.properties.generate.histories import History
from pagedcheck.properties.generate.neighbours import FAR, NEAR, neighbours
from pagedcheck.properties.generate.swarm import conflicts, draw_features
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.batch import Batch, Witness
from pagedcheck.properties.serve.scaling import IMPLIED_FEATURES, deployment_features, scaled
from pagedcheck.properties.shrink.scenarios import shrink
from pagedcheck.spec.choices import SeededChoices
from pagedcheck.spec.features import features_of
from pagedcheck.spec.finding import Finding
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.scenario import Scenario
from pagedcheck.spec.served import Served

RUNNER_PERCENT = 8
SHRINK_TRIES = 200


def fresh(served: Served, seed: int, number: int) -> Scenario:
    required, allowed = deployment_features(served)
    choose = SeededChoices(f"served {seed} {number // 2}")
    if choose.chance(RUNNER_PERCENT) and not conflicts("runner", required):
        required |= {"runner"}
    features = draw_features(choose, allowed, required)
    config = scaled(served.config, draw_config(choose, features))
    features -= set() if config.has_real_workers else {"connector-workers"}
    features -= set() if config.runner else {"runner"}
    events = History(config, features).draw_events(SeededChoices(f"traffic {seed} {number}"))
    return Scenario(config, events)


def near(served: Served, trace: Scenario, count: int) -> list[Scenario]:
    """A known trace's traffic and the like of it, sent to this deployment."""
    like = trace, *neighbours(trace, NEAR[: count // 2]), *neighbours(trace, FAR[: count // 2])
    moved = (replace(each, config=scaled(served.config, each.config)) for each in like)
    return [each for each in dict.fromkeys(moved) if is_of(served, each)]


def is_of(served: Served, scenario: Scenario) -> bool:
    return (
        scaled(served.config, scenario.config) == scenario.config
        and first_problem(scenario) is None
        and set(features_of(scenario)) <= {*deployment_features(served)[1], *IMPLIED_FEATURES}
    )


def play_all(runner: Runner, scenarios: Sequence[Scenario], named: Sequence[Remedy]) -> Batch:
    """Its witnesses are those that the patches of the defects named so far do not cure."""
    batch = Batch()
    for number, scenario in enumerate(scenarios):
        batch.record(number, scenario, runner.play(scenario))
    broken: Broken = defaultdict(set)
    for witness in batch.witnesses:
        broken[witness.scenario].add(witness.cause.symptom[0])
    batch.witnesses = _left_by(runner, named, batch.witnesses, broken)
    return batch


def uncured(runner: Runner, witnesses: list[Witness], named: Sequence[Remedy]) -> list[Witness]:
    """Another worker may have found them. To play them here imports what the patches change."""
    scenarios = dict.fromkeys(witness.scenario for witness in witnesses if named)
    broken = {each: {v.invariant for v in runner.violations(each)} for each in scenarios}
    return _left_by(runner, named, witnesses, broken)


def _left_by(
    runner: Runner, named: Sequence[Remedy], witnesses: list[Witness], broken: Broken
) -> list[Witness]:
    if not (named and witnesses):
        return witnesses
    left = left_broken(runner, broken, [remedy.patch for remedy in named])
    return [each for each in witnesses if each.cause.symptom[0] in left[each.scenario]]


def identify(
    runner: Runner, served: Served, witness: Witness, remedies: Sequence[Remedy]
) -> Finding | None:
    """It shrinks within the deployment, so that its trace is one that the deployment can run."""
    symptom = witness.cause.symptom

    def still_fails(candidate: Scenario) -> bool:
        return is_of(served, candidate) and bool(runner.violation(candidate, symptom, hasty=True))

    small = shrink(witness.scenario, still_fails, SHRINK_TRIES)
    violation = runner.violation(small, symptom)
    return recognise(runner, Finding(small, violation), remedies) if violation else None
