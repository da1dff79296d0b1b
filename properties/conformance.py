"""Steps the reference and another scheduler through the same scenarios and compares decisions.

This tests the model. A difference is never a finding, since a scheduler may choose its policy.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import zip_longest

from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.simulator.decisions import DecisionLog
from pagedcheck.simulator.world import play
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.observations.log import Decision
from pagedcheck.spec.protocols.backend import Backend
from pagedcheck.spec.scenario import Scenario


@dataclass
class Agreement:
    episodes: int = 0
    steps: int = 0
    agreeing: int = 0
    """Steps before their episode's first difference. All later ones count as differing."""
    differences: Counter[str] = field(default_factory=Counter)
    """Episodes, by what differs first."""
    set_aside: Counter[str] = field(default_factory=Counter)
    """Episodes not compared: one side refuses them, or breaks an invariant in them."""

    def add(self, other: "Agreement") -> None:
        self.episodes += other.episodes
        self.steps += other.steps
        self.agreeing += other.agreeing
        self.differences += other.differences
        self.set_aside += other.set_aside


def compare(backend: Backend, scenarios: Iterable[Scenario]) -> Agreement:
    agreement = Agreement()
    for scenario in scenarios:
        try:
            ours = play(scenario, ReferenceBackend(), [DecisionLog])
            theirs = play(scenario, backend, [DecisionLog])
        except Unsupported:
            agreement.set_aside["refused"] += 1
            continue
        if violations := ours.violations or theirs.violations:
            agreement.set_aside[violations[0].invariant] += 1
            continue
        agreement.episodes += 1
        agreement.steps += len(theirs.decisions)
        for pair in zip_longest(ours.decisions, theirs.decisions):
            if kind := difference(*pair):
                agreement.differences[kind] += 1
                break
            agreement.agreeing += 1
    return agreement


def difference(ours: Decision | None, theirs: Decision | None) -> str | None:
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
