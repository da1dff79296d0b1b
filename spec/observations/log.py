"""Where an episode's violations and reached situations are collected."""

from collections import Counter
from typing import NamedTuple

from pagedcheck.spec.finding import Symptom, Violation


class EpisodeOver(Exception):
    """The engine's state is corrupt, so whatever broke next would only be an echo."""


class Decision(NamedTuple):
    """What a scheduler chose in one step."""

    node: str
    chunks: tuple[tuple[str, int, int, int], ...]
    """Request, start, tokens and drafts. An admission starts at its hit. An async load has -1 for
    its drafts."""
    preempted: tuple[str, ...]
    named_blocks: tuple[tuple[object, object], ...]
    """The new table entries, each named after the place that it was first allocated to."""
    block_ids: tuple[int, ...]


class EpisodeLog:
    def __init__(self) -> None:
        self.violations: dict[Symptom, Violation] = {}
        """The first of each symptom."""
        self.num_reports = 0
        self.situations: Counter[str] = Counter()
        self.moment = 0
        """How many journal entries have begun."""
        self.decisions: list[Decision] = []
        self.unread: str | None = None
        """What some step said that the adapter could not read."""
        self.is_disturbed = False
        """There has been a fault under a connector, or time has passed."""
        self.first_error = ""
        """The first that a connector has logged."""

    def saw(self, situation: str) -> None:
        self.situations[situation] += 1

    def report(self, violation: Violation) -> None:
        self.num_reports += 1
        self.violations.setdefault(violation.symptom, violation)
