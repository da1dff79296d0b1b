"""Where an episode's violations, reached situations and journal are collected."""

from collections import Counter
from collections.abc import Iterable
from typing import NoReturn

from pagedcheck.simulator.story import Stamps
from pagedcheck.spec.finding import Culprit, Symptom, Violation


class EpisodeOver(Exception):
    """The engine's state is corrupt, so whatever broke next would only be an echo."""


class Observer:
    def __init__(self) -> None:
        self.stamps = Stamps()
        self.violations: dict[Symptom, Violation] = {}
        self.situations: Counter[str] = Counter()
        self.node = "main"
        self.step = 0

    def saw(self, situation: str) -> None:
        self.situations[situation] += 1

    def report(
        self,
        invariant: str,
        signature: str,
        message: str,
        blocks: Iterable[int] = (),
        culprit: Culprit = "scheduler",
    ) -> None:
        """Record a violation after which the episode can go on and find others."""
        self.violations.setdefault(
            (invariant, signature),
            Violation(invariant, signature, message, culprit, self.node, self.step, tuple(blocks)),
        )

    def fail(
        self,
        invariant: str,
        signature: str,
        message: str,
        blocks: Iterable[int] = (),
        culprit: Culprit = "scheduler",
    ) -> NoReturn:
        """Record a violation and end the episode."""
        self.report(invariant, signature, message, blocks, culprit)
        raise EpisodeOver
