"""Where an episode's violations, reached situations and journal are collected."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from pagedcheck.simulator.story import Stamps
from pagedcheck.spec.finding import Culprit, Symptom, Violation


class EpisodeOver(Exception):
    """The engine's state is corrupt, so whatever broke next would only be an echo."""


class Decision(NamedTuple):
    """What a scheduler chose in one step."""

    node: str
    chunks: tuple[tuple[str, int, int, int], ...]
    """Request, start, tokens and drafts. The start of an admission is its hit."""
    preempted: tuple[str, ...]
    named_blocks: tuple[object, ...]
    """The new table entries, each named after the place that it was first allocated to."""
    block_ids: tuple[int, ...]


class Observer:
    def __init__(self) -> None:
        self.stamps = Stamps()
        self.violations: dict[Symptom, Violation] = {}
        self.situations: Counter[str] = Counter()
        self.decisions: list[Decision] = []
        self.node = "main"
        self.moment = 0
        self.unread: str | None = None
        """What some step said that the adapter could not read."""

    def saw(self, situation: str) -> None:
        self.situations[situation] += 1

    def report(
        self,
        invariant: str,
        signature: str,
        message: str,
        blocks: Iterable[int] = (),
        culprit: Culprit = "scheduler",
        writer: str = "",
    ) -> None:
        """Record a violation after which the episode can go on and find others."""
        self.violations.setdefault(
            (invariant, signature),
            Violation(
                invariant,
                signature,
                message,
                culprit,
                self.node,
                tuple(blocks),
                writer,
                self.moment,
            ),
        )

    def fail(
        self,
        invariant: str,
        signature: str,
        message: str,
        blocks: Iterable[int] = (),
        culprit: Culprit = "scheduler",
        writer: str = "",
    ) -> NoReturn:
        """Record a violation and end the episode."""
        self.report(invariant, signature, message, blocks, culprit, writer)
        raise EpisodeOver
