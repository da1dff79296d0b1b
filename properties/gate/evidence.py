"""What tells one cause from another that has the same symptom."""

from collections.abc import Collection

from msgspec import Struct

from pagedcheck.simulator.life import changes_before, guilty, own_changes
from pagedcheck.simulator.world import Outcome
from pagedcheck.spec.finding import Finding, Symptom, Violation
from pagedcheck.spec.invariants.progress import Finishes
from pagedcheck.spec.protocols.state_changes import LAST_CALL, LAST_SEEN, StateChange
from pagedcheck.spec.scenario import Scenario

LAST_CHANGES = 2
"""Of a life. Earlier ones vary with the way to a defect more than with the defect."""


class Failure(Struct, frozen=True):
    finding: Finding
    state: tuple[str, ...]
    """Of the request at the heart of it or, in a stall, of all that are stuck."""
    life: tuple[str, ...]
    """The last things that happened to the guilty block or request, and in which functions."""

    def is_like(self, other: "Failure") -> bool:
        ours, theirs = ((f.finding.violation.symptom, f.state, f.life) for f in (self, other))
        return ours == theirs

    def explains(self, other: "Failure") -> bool:
        """Whether `other` fails in this very way, with all that this one needs or more."""
        return self.is_like(other) and self.finding.cause.explains(other.finding.cause)


def failure_in(
    scenario: Scenario, outcome: Outcome, symptom: Symptom, unshared: Collection[str]
) -> Failure | None:
    """`outcome` has a journal. The `unshared` functions, which only one tree has, are left out."""
    violation = next((each for each in outcome.violations if each.symptom == symptom), None)
    if violation is None:
        return None
    life: list[str] = []
    for _, change in own_changes(violation, outcome):
        words = _words(change, unshared)
        if change.what not in (LAST_CALL, LAST_SEEN) and words not in life[-1:]:
            life.append(words)
    state = _state(violation, outcome, unshared)
    return Failure(Finding(scenario, violation), state, tuple(life[-LAST_CHANGES:]))


def _words(change: StateChange, unshared: Collection[str]) -> str:
    if change.what == "spins":  # The watchdog strikes anywhere in the loop.
        return change.what
    names = (frame.function for frame in change.stack)
    shared = dict.fromkeys(name for name in names if name[0] != "<" and name not in unshared)
    return f"{change.what} in {' < '.join(shared)}"


def _state(violation: Violation, outcome: Outcome, unshared: Collection[str]) -> tuple[str, ...]:
    entries = [e for e in outcome.journal[: violation.moment] if e.node == violation.node]
    if not entries or not outcome.state_changes:
        return ()
    arrivals = (entry.lines[0].request for entry in entries if entry.title == "arrive")
    statuses = dict.fromkeys(arrivals, "WAITING")
    calls: dict[str, str] = {}
    for _, change in changes_before(violation, outcome):
        if change.what == LAST_CALL:
            calls[change.request] = change.stack[0].function
        elif change.block is None and change.what.isupper():
            statuses[change.request] = change.what
    if violation.invariant != Finishes.name:
        subject = guilty(violation, outcome)
        return (statuses[subject],) if isinstance(subject, str) and subject in statuses else ()
    holders = {name for names in entries[-1].holders.values() for name in names}
    stuck = {
        f"{status} {'with' if name in holders else 'without'} blocks"
        for name, status in statuses.items()
        if not status.startswith("FINISHED")
    }
    # Any number of requests may wait behind the ones that are stuck.
    stuck.discard("WAITING without blocks")
    last = [function for function in calls.values() if function not in unshared][-1:]
    return (*sorted(stuck), *(f"the step stops at {function}" for function in last))


def departure(failing: Outcome, passing: Outcome, violation: Violation) -> int | None:
    """The first journal entry in which two trees differ, counted from 1. None if they did all the
    same things up to the violation.
    """
    for moment, entry in enumerate(failing.journal[: violation.moment], 1):
        other = passing.journal[moment - 1] if moment <= len(passing.journal) else None
        if other is None or (entry.node, entry.title) != (other.node, other.title):
            return moment
        # A violation may cut the last entry short.
        if entry.lines != other.lines[: len(entry.lines) if moment == violation.moment else None]:
            return moment
    # What a call would have decided, had it returned, is not known.
    is_cut_off = violation.invariant.startswith(("crash.", "progress.call-"))
    return violation.moment + 1 if is_cut_off else None
