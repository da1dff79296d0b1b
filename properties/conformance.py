"""Steps the reference and another scheduler through the same scenarios and compares decisions.

This tests the model. A difference is never a finding, since a scheduler may choose its policy.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from pagedcheck.properties.runner import SHRINK_TRIES, Runner
from pagedcheck.properties.shrink.scenarios import shrink
from pagedcheck.reference.backend import FEATURES_RUN, ReferenceBackend
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.simulator.decisions import DecisionLog
from pagedcheck.simulator.world import Outcome, play
from pagedcheck.spec.config import Config
from pagedcheck.spec.errors import CouldNotCheck, Unsupported
from pagedcheck.spec.features import FEATURES
from pagedcheck.spec.observations.log import Decision
from pagedcheck.spec.protocols.engine import Output, Step, StepResult
from pagedcheck.spec.scenario import Scenario

REFUSED = "the reference refuses it"
_OWN_POLICY = "offloading", "multimodal", "load-failure", "cross-attention"
"""The reference's store never evicts, its encoder cache keeps nothing, and a request whose load
fails starts over. Only it runs cross-attention beside most other features."""
SAME_POLICY = tuple(name for name in FEATURES if name in FEATURES_RUN and name not in _OWN_POLICY)


class Difference(NamedTuple):
    """The first step at which the two part."""

    kind: str
    before: list[Decision]
    decisions: tuple[Decision | None, Decision | None]
    """The reference's, and the other's."""
    reason: str = ""
    """If the reference refuses the scenario."""


@dataclass
class Agreement:
    episodes: int = 0
    steps: int = 0
    agreeing: int = 0
    """Steps before their episode's first difference. All later ones count as differing."""
    differences: Counter[str] = field(default_factory=Counter)
    """Episodes, by what differs first."""
    example: Scenario | None = None
    """The first that differs."""
    set_aside: Counter[str] = field(default_factory=Counter)
    """Episodes that vLLM does not start, or in which it breaks an invariant."""

    def record(self, scenario: Scenario, theirs: Outcome | Unsupported) -> None:
        if isinstance(theirs, Unsupported):
            self.set_aside["vLLM refuses the configuration"] += 1
            return
        if theirs.violations:
            self.set_aside[f"vLLM breaks {theirs.violations[0].invariant}"] += 1
            return
        difference = first_difference(scenario, theirs)
        self.episodes += 1
        self.steps += len(theirs.decisions)
        self.agreeing += len(theirs.decisions if difference is None else difference.before)
        if difference is not None:
            self.differences[difference.kind] += 1
            self.example = self.example or scenario

    def add(self, other: "Agreement") -> None:
        self.episodes += other.episodes
        self.steps += other.steps
        self.agreeing += other.agreeing
        self.differences += other.differences
        self.example = self.example or other.example
        self.set_aside += other.set_aside


def model_of(config: Config) -> str:
    if config.has_group("mamba"):
        return "Mamba"
    return "windows" if config.has_group("sliding-window", "chunked-local") else "full attention"


class _FreesInSetOrder(ReferenceEngine):
    """vLLM frees the sends that end together in the order of a set, which is nobody's decision."""

    def update(self, step: Step, result: StepResult) -> list[Output]:
        return super().update(step, replace(result, sent=list(set(result.sent))))


def first_difference(scenario: Scenario, theirs: Outcome) -> Difference | None:
    try:
        ours = play(scenario, ReferenceBackend(_FreesInSetOrder), [DecisionLog])
    except Unsupported as refusal:
        return Difference(REFUSED, [], (None, next(iter(theirs.decisions), None)), str(refusal))
    for step, pair in enumerate(zip_longest(ours.decisions, theirs.decisions)):
        if kind := _kind(*pair):
            return Difference(kind, theirs.decisions[:step], pair)
    return None


def agreement_on(runner: Runner, scenarios: Iterable[Scenario]) -> Mapping[str, Agreement]:
    """For each kind of model. The runner's target must log its decisions."""
    by_model: dict[str, Agreement] = defaultdict(Agreement)
    for scenario in scenarios:
        by_model[model_of(scenario.config)].record(scenario, runner.play(scenario))
    return by_model


def shrink_difference(runner: Runner, scenario: Scenario) -> tuple[Scenario, Difference]:
    def difference(candidate: Scenario) -> Difference | None:
        theirs = runner.play(candidate)
        if isinstance(theirs, Unsupported) or theirs.violations:
            return None
        return first_difference(candidate, theirs)

    def still_differs(candidate: Scenario) -> bool:
        found = difference(candidate)
        return found is not None and first is not None and found.reason == first.reason

    first = difference(scenario)
    small = shrink(scenario, still_differs, SHRINK_TRIES // 2)
    if (found := difference(small)) is None:
        raise CouldNotCheck("A difference did not repeat. The scheduler is not deterministic.")
    return small, found


def _kind(ours: Decision | None, theirs: Decision | None) -> str | None:
    if ours is None or theirs is None or ours.node != theirs.node:
        return "number of steps"
    if ours.preempted != theirs.preempted:
        return "preemption"
    if [chunk[0] for chunk in ours.chunks] != [chunk[0] for chunk in theirs.chunks]:
        return "who runs"
    if [chunk[1] for chunk in ours.chunks] != [chunk[1] for chunk in theirs.chunks]:
        return "hit"
    if ours.chunks != theirs.chunks:
        return "chunk size"
    return "block table" if ours.named_blocks != theirs.named_blocks else None
