"""The engine goes on, and gets somewhere."""

import keyword
import re

from pagedcheck.spec.finding import Culprit, Violation
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.observations.ledger import InFlightStep, RequestRecord
from pagedcheck.spec.protocols.engine import EngineCrash, Hang
from pagedcheck.spec.protocols.transfers import Store

# The further along a stuck request is, the likelier that it holds up the others.
_STATES = ("running", "loading", "loaded", "preempted", "waiting")


def _state(request: RequestRecord) -> str:
    holds = request.running, request.loading, request.tables, request.num_admissions, True
    return next(state for state, is_so in zip(_STATES, holds, strict=True) if is_so)


class Finishes(Invariant):
    """Once arrivals stop and all transfers land, every request ends."""

    name = "progress.finishes"

    def on_stall(self, steps_run: bool) -> None:
        stuck = [request for request in self.ledger.requests.values() if not request.finished]
        request = min(stuck, key=lambda request: _STATES.index(_state(request)))
        state, node = _state(request), self.node
        what = "Steps run, but no request advances" if steps_run else "Every step is empty"
        signature = "livelock" if steps_run else state if state in _STATES[:2] else "not admitted"
        if any(other.num_failed_loads > 2 for other in stuck):
            signature, what = "retries a load", f"A load fails again and again. {what}"
        self.fail(
            f"Request {request.name!r} never ends: it stays {state}, with {request.settled} of"
            f" {request.known} tokens computed. {what}, though nothing else is to arrive or land."
            f" {self.engine.pool.num_free()} of {node.num_blocks - 1} blocks are free, and the"
            f" token budget is {node.token_budget}.",
            signature,
        )


class PreemptionFrees(Invariant):
    """No request is preempted for memory that can't be released yet."""

    name = "progress.preemption-frees"
    silent = (
        "A store may be pinning the victim's blocks. The victim ran on a failed load, and a"
        " preemption may be how it starts over. The step admits a request, to which the victim may"
        " have given its row or its budget."
    )

    def __init__(self) -> None:
        connector = self.config.connector
        self.has_stored = connector is not None and connector.hides_stores
        """A store may pin a victim's blocks, and the scheduler can't know for how long."""
        self.victims: list[tuple[str, list[int]]] = []
        """Those of this step, each with the blocks that its preemption ought to release."""

    def on_preempt(self, request: RequestRecord) -> None:
        if request.tokens_in_flight and not request.ran_on_failed_load:
            blocks, holders = self.ledger.needed_blocks(request), self.ledger.holders
            self.victims.append((request.name, [b for b in blocks if len(holders.get(b, ())) == 1]))

    def on_step(self, step: InFlightStep) -> None:
        if step.transfers:
            self.has_stored |= any(isinstance(transfer, Store) for transfer in step.transfers)
        if self.victims and any(work.tokens is not None for work in step.work):
            self.victims.clear()
        while self.victims:
            name, own = self.victims.pop(0)
            copied = {b for queued in self.ledger.queue for copy in queued.copies for b in copy}
            own = [block for block in own if block not in copied]
            gained = any(self.engine.pool.is_free(b) or self.ledger.holders.get(b) for b in own)
            if own and not gained and not self.has_stored:
                self.report(
                    f"Request {name!r} is preempted for memory, but its blocks {own} stay"
                    " out of the pool until its step in flight is retired. Its work is lost and"
                    " nobody gains a block.",
                    blocks=own,
                )


class CallReturns(Invariant):
    """Every call into the scheduler, a connector or the worker returns."""

    name = "progress.call-returns"

    @classmethod
    def blocked(cls, place: str = "", culprit: Culprit = "scheduler") -> Violation:
        """Only another process can see that."""
        message = f"A call into the {culprit} blocks for ever{_at(place)}."
        return Violation(cls.name, "", message, culprit)

    def on_hang(self, hang: Hang) -> None:
        call = f"The call of {hang.call}" if hang.call else "A call into the scheduler"
        message = f"{call} spins and does not return."
        self.report(message, culprit=hang.culprit)


class NoException(Invariant):
    """The scheduler raises nothing on a legal history."""

    name = "crash.no-exception"

    def on_crash(self, crash: EngineCrash) -> None:
        error = type(crash.error).__name__
        detail = f" ({str(crash.error)[:200]})" if str(crash.error) else ""
        where = f" It comes from `{crash.statement}` at {crash.place}." if crash.place else ""
        owner = "engine" if crash.culprit == "worker" else "scheduler"
        self.report(
            f"The {owner}'s {crash.call} raises {error}{detail}, which stops the engine.{where}",
            f"{error} in {crash.call}: {_shape(crash.statement)}".rstrip(": "),
            culprit=crash.culprit,
        )


def _shape(statement: str) -> str:
    """A statement without its names and strings: it tells two assertions apart, and survives a
    rename or a move.
    """
    bare = re.sub(r"""f?(["']).*?(\1|$)|#.*""", "", statement)
    shape = re.sub(r"[A-Za-z_][\w.]*", lambda m: m[0] if keyword.iskeyword(m[0]) else "_", bare)
    return shape.strip()


class ProcessSurvives(Invariant):
    """The scheduler, a connector or the worker does not kill its process."""

    name = "crash.process-survives"
    gpu_fault = Violation(
        name,
        "a fault on the GPU",
        "A kernel faults on the GPU, which ends an engine. With --device cpu a bounds check says"
        " which.",
        "worker",
    )

    @classmethod
    def ended_by(cls, cause: str, place: str, culprit: Culprit) -> Violation:
        """No hook could see that, so the process that waits for the episode asks."""
        message = f"The {culprit} ends its process with {cause}{_at(place)}."
        return Violation(cls.name, cause, message, culprit)


def _at(place: str) -> str:
    return f" at {place}" if place else ""
