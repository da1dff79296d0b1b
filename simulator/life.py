"""The life of the block or request at the heart of a violation, from a recorded episode."""

from typing import NamedTuple

from msgspec import Struct

from pagedcheck.simulator.world import Outcome
from pagedcheck.spec.finding import Violation
from pagedcheck.spec.invariants.progress import Finishes
from pagedcheck.spec.protocols.state_changes import LAST_CALL, LAST_SEEN, Frame, StateChange

ENDINGS = ("raises", "spins")


class LifeEvent(Struct, frozen=True):
    when: str
    what: str
    stack: tuple[Frame, ...]
    """The code that did it. For what a worker did, the code that scheduled that."""


class Lifetime(Struct, frozen=True):
    subject: str = ""
    events: tuple[LifeEvent, ...] = ()


class _Event(NamedTuple):
    moment: int
    """Its entry in the journal, counted from 1."""
    what: str
    stack: tuple[Frame, ...]


def changes_before(violation: Violation, outcome: Outcome) -> list[tuple[int, StateChange]]:
    """Those on its node. A step that crashed has changes, and no entry in the journal."""
    end = violation.moment + violation.invariant.startswith(("crash.", "progress.call-"))
    is_stall = violation.invariant == Finishes.name
    return [
        (moment, change)
        for moment, change in outcome.state_changes
        if moment <= end and change.node == violation.node
        if is_stall or change.what not in (LAST_CALL, LAST_SEEN)
    ]


def guilty(violation: Violation, outcome: Outcome) -> int | str:
    """A block, or else a request. Among many blocks, none stands out."""
    if len(violation.blocks) == 1 or (violation.blocks and not violation.request):
        return violation.blocks[0]
    changes = (change for _, change in changes_before(violation, outcome))
    return next((c.request for c in changes if c.what in ENDINGS), violation.request)


def own_changes(violation: Violation, outcome: Outcome) -> list[tuple[int, StateChange]]:
    subject = guilty(violation, outcome)
    return [
        (moment, change)
        for moment, change in changes_before(violation, outcome)
        if subject == (change.request if change.block is None else change.block)
        or change.what in (*ENDINGS, LAST_CALL)
    ]


def life_of(violation: Violation, outcome: Outcome) -> Lifetime:
    """Empty for the reference, whose code is not under test."""
    if not outcome.state_changes:
        return Lifetime()
    subject = guilty(violation, outcome)
    events = [_Event(m, _words(c), c.stack) for m, c in own_changes(violation, outcome)]
    if isinstance(subject, int):
        events = _with_uses(events, subject, violation, outcome)
    titles = ["start-up", *(entry.title for entry in outcome.journal), "last step"]
    told = [
        LifeEvent("earlier" if w == LAST_SEEN else titles[m], w, stack) for m, w, stack in events
    ]
    name = f"request {subject!r}" if subject else "the failing call"
    return Lifetime(f"block {subject}" if isinstance(subject, int) else name, tuple(told))


def _words(change: StateChange) -> str:
    if change.what == LAST_CALL:
        return f"gets no further with {change.request!r}"
    if change.block is not None:
        return change.what + (f" for {change.request!r}" if change.request else "")
    if change.count is not None:
        return f"{change.what} to {change.count} tokens"
    return change.what if change.what in (*ENDINGS, LAST_SEEN) else f"becomes {change.what}"


def _with_uses(
    events: list[_Event], block: int, violation: Violation, outcome: Outcome
) -> list[_Event]:
    """Add the worker's writes and the failing read. Within a step they come after the scheduling,
    and before the result is processed.
    """
    entries = list(enumerate(outcome.journal[: violation.moment], 1))
    entries = [(moment, entry) for moment, entry in entries if entry.node == violation.node]
    changes = changes_before(violation, outcome)

    def scheduled(words: str, moment: int, step: int) -> tuple[Frame, ...]:
        start = next((m for m, entry in entries if step and entry.step == step), moment)
        own = (c for m, c in reversed(changes) if m <= start and c.in_schedule and c.block is None)
        return next((change.stack for change in own if repr(change.request) in words), ())

    uses = [(m, f"written by {e.written[block]}", e.step) for m, e in entries if block in e.written]
    if violation.request and violation.invariant.startswith("content.") and entries:
        uses.append((entries[-1][0], f"read by {violation.request!r}", entries[-1][1].step))
    in_schedule = {(moment, change.stack) for moment, change in changes if change.in_schedule}
    before = [event for event in events if (event.moment, event.stack) in in_schedule]
    during = [_Event(m, words, scheduled(words, m, step)) for m, words, step in uses]
    after = [event for event in events if (event.moment, event.stack) not in in_schedule]
    return sorted(before + during + after, key=lambda event: event.moment)
