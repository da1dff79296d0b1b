"""Checks that each step of the reference is a step of the proved systems.

Each call is translated into transitions of `System`, one request and attention group at a time.
Their guards must hold, and the states that they lead to must be the reference's own.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pagedcheck.proofs.reference.life import (
    FINISHED,
    LOADING,
    LOCAL,
    PREFILL,
    WAITING,
    Life,
    System,
)
from pagedcheck.proofs.symbolic.logic import Excluded
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.manager import BlockManager
from pagedcheck.reference.pool import BlockPool
from pagedcheck.reference.request import Request, RequestStatus
from pagedcheck.reference.scheduler import Scheduler
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.protocols.engine import Leg, Output, Step, StepResult, Work
from pagedcheck.spec.protocols.transfers import Allocated, Claimed, Connector, HandedOver
from pagedcheck.spec.scenario import Arrive

SYSTEM = System()


class OutsideTheProof(Exception):
    """The reference did something that the theorems don't cover."""


class _Shadow:
    """A request's life in each attention group."""

    def __init__(self, request: Request, lives: dict[int, Life]) -> None:
        self.request = request
        self.lives = lives
        self.epoch = 0
        """Goes up when it loses its blocks. A step of an earlier epoch is stale."""

    @property
    def life(self) -> Life:
        return self.lives[0]

    def take(self, transition: str, *choices: int) -> None:
        self.epoch += transition == "preempt"
        for life in self.lives.values():
            try:
                getattr(SYSTEM, transition)(life, *choices)
            except Excluded:
                raise OutsideTheProof(f"{transition}{choices} is not allowed in {life}") from None

    def expect(self, what: str, modelled: object, found: object) -> None:
        if modelled != found:
            raise OutsideTheProof(f"{what} of {self.request.name!r}: {found}, not {modelled}")

    def compare(self) -> None:
        request, life = self.request, self.life
        self.expect("the end", life.phase == FINISHED, request.status is RequestStatus.FINISHED)
        counts = request.known, len(request.hashes)
        self.expect("known, hashes", (life.known, life.hashes), counts)
        if life.phase != FINISHED:
            self.expect("computed", life.computed, request.computed)
            self.expect("in flight", life.in_flight, request.in_flight - request.stale)
            for group, other in self.lives.items():
                self.expect("held", other.held, len(request.tables[group]) if request.tables else 0)


class _Ticket(NamedTuple):
    inner: object
    lives: dict[int, Life]


class _GuardedPool(BlockPool):
    """The pool's transitions are its own methods. Only their guard is the caller's to keep."""

    def release(self, blocks: Iterable[int]) -> None:
        blocks = list(blocks)
        super().release(blocks)
        if any(block != NULL_BLOCK and self.references[block] < 0 for block in blocks):
            raise OutsideTheProof(f"one of the blocks {blocks} is released, and nobody holds it")


class _Manager(BlockManager):
    pool_type = _GuardedPool


class _Scheduler(Scheduler):
    manager_type = _Manager


class ShadowedEngine(ReferenceEngine):
    scheduler_type = _Scheduler

    def __init__(self, layout: Layout, connector: Connector | None) -> None:
        super().__init__(layout, connector)
        self.shadows: dict[str, _Shadow] = {}
        self.epochs: deque[list[int]] = deque()
        """For each step in flight, the epoch of each of its requests."""

    def add(self, arrive: Arrive, leg: Leg, ticket: object) -> None:
        layout = self.layout
        with self._compared():
            super().add(arrive, leg, ticket.inner if isinstance(ticket, _Ticket) else ticket)
            request = self.requests[arrive.request]
            if isinstance(ticket, _Ticket):
                shadow = _Shadow(request, ticket.lives)
                shadow.take("forward", layout.lookahead.slots)
            else:
                shadow = _Shadow(request, self._new_lives(arrive, leg))
                shadow.take("start")
            self.shadows[arrive.request] = shadow

    def _new_lives(self, arrive: Arrive, leg: Leg) -> dict[int, Life]:
        layout = self.layout
        return {
            index: Life(
                block_size=group.block_size,
                hash_size=layout.hash_block_size,
                max_model_len=layout.max_model_len,
                prompt_len=len(arrive.prompt),
                max_tokens=arrive.max_tokens,
                hash_lookahead=layout.lookahead.depth,
                draft_slots=layout.lookahead.slots,
                recurrent=layout.recurrent,
                leg=PREFILL if leg == "prefill" else LOCAL,
            )
            for index, group in enumerate(layout.groups)
            if group.follows_tokens
        }

    def abort(self, request: str) -> None:
        with self._compared():
            super().abort(request)
            if request in self.shadows:
                self.shadows[request].take("abort")

    def reset_cache(self, preempt: bool, connector: bool = False) -> bool:
        with self._compared():
            succeeded = super().reset_cache(preempt, connector)
            self._follow_preemptions()
        return succeeded

    def schedule(self) -> Step:
        with self._compared():
            step = super().schedule()
            self._follow_preemptions()
            self._follow_loads()
            for work in step.work:
                shadow = self.shadows[work.request]
                if shadow.life.phase == WAITING:
                    shadow.take("admit", work.start)
                elif shadow.life.phase == LOADING:
                    shadow.take("resume")
                shadow.expect("the start", shadow.life.computed, work.start)
                shadow.take("chunk", work.num_tokens, work.num_drafts)
            self.epochs.append([self.shadows[work.request].epoch for work in step.work])
        return step

    def _follow_preemptions(self) -> None:
        for shadow in self.shadows.values():
            if shadow.request.status is RequestStatus.WAITING and shadow.life.phase != WAITING:
                shadow.take("preempt")

    def _follow_loads(self) -> None:
        claims: dict[str, Claimed] = {}
        for call in self.scheduler.connector_calls:
            if isinstance(call, Claimed):
                claims[call.request] = call
            elif isinstance(call, Allocated) and call.external and claims[call.request].is_async:
                self.shadows[call.request].take("admit", claims[call.request].local)
                self.shadows[call.request].take("load", call.external)
        for shadow in self.shadows.values():
            # The scheduler accepts a load when it first tries to run the request, room or not.
            is_accepted = shadow.request.computed < shadow.life.computed
            if shadow.request.status is RequestStatus.LOADED and is_accepted:
                shadow.take("resume")

    def update(self, step: Step, result: StepResult) -> list[Output]:
        with self._compared():
            failed = {request.name for request in self.failed_loads(result)}
            outputs = {output.request: output for output in super().update(step, result)}
            for work, epoch in zip(step.work, self.epochs.popleft(), strict=True):
                if work.request in self.shadows and work.request not in failed:
                    sampled = len(result.sampled.get(work.request, ()))
                    self._follow_output(work, epoch, sampled, outputs.get(work.request))
            for name in failed:
                self.shadows[name].take("preempt")
                if name in outputs:
                    self.shadows[name].take("abort")
            for name, output in outputs.items():
                if output.ticket is not None:
                    output.ticket = _Ticket(output.ticket, self.shadows[name].lives)
        return list(outputs.values())

    def _follow_output(self, work: Work, epoch: int, sampled: int, output: Output | None) -> None:
        shadow = self.shadows[work.request]
        emitted = (len(output.tokens), output.finish is not None) if output else (0, False)
        if epoch != shadow.epoch:
            if output is not None:
                shadow.take("deliver_late", *emitted)
        elif sampled:
            shadow.take("verify", work.num_drafts, sampled, *emitted)
        else:
            shadow.take("settle", work.num_tokens)

    @contextmanager
    def _compared(self) -> Iterator[None]:
        earlier_calls = len(self.scheduler.connector_calls)
        yield
        for call in self.scheduler.connector_calls[earlier_calls:]:
            if isinstance(call, HandedOver):
                shadow = self.shadows[call.request]
                for group, life in shadow.lives.items():
                    shadow.expect("blocks handed over", life.handed, len(call.tables[group]))
        for shadow in list(self.shadows.values()):
            shadow.compare()
            if shadow.life.phase == FINISHED:
                del self.shadows[shadow.request.name]
