"""What stands around the request under proof. Each part does anything that its contract allows.

The reference's loops over blocks and hashes lie behind these, and so does every other request.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, cast

from pagedcheck.proofs.reference.state import GROUPS, WINDOW, block_at, blocks_between, tables_of
from pagedcheck.proofs.symbolic.execution import merged
from pagedcheck.proofs.symbolic.logic import Natural, Positive, assume, list_of
from pagedcheck.reference.admission import Admissions
from pagedcheck.reference.batch import PlannedChunk, Share, StepBuilder
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.hashing import Hasher
from pagedcheck.reference.manager import BlockManager, Hit
from pagedcheck.reference.request import Request, RequestStatus
from pagedcheck.spec import rules
from pagedcheck.spec.protocols.transfers import Connector, Tables
from pagedcheck.spec.scenario import Arrive

ASSUMPTIONS = (
    "the model has full attention and a sliding window, with one block size",
    "both nodes of a pair have a drafter, if either has one that reads ahead",
    "the request has no media and is no session, and the model emits tokens",
    "other requests, and the switches that only make one wait, reach it only through the budget,"
    " the free blocks, its hit and preemption",
    "a hit is whole blocks, leaves a token to compute, and has its blocks at their own entries",
    "entering the prefix cache changes no table, and hashing gives one hash a block",
    "the pool's methods for many blocks do what those for one do, block by block",
    "a connector claims no more than fits, and holds no references of its own",
    "a node with no connector, or with nothing to pull, is as one whose connector offers nothing",
)


@dataclass
class Surroundings:
    """These may be anything, anew at each call."""

    budget: Positive
    free: Natural
    hit: Natural
    revived: Natural
    is_stalled: bool
    claim: Natural
    is_async: bool
    asks_again: bool
    keeps: bool
    recomputes: bool
    entry: Natural
    """What is shown of the blocks at this entry holds of all."""
    fenced: Natural
    """The references to each of those that wait for the oldest step to be retired."""


class CountingPool:
    """Counts the references that the request takes and drops, to the blocks at one entry."""

    has_cached_a_load = False
    around: Surroundings
    table: Callable[[], tuple[int, Any]]
    """The group and the table that its new blocks are for."""

    def __init__(self, num_blocks: int) -> None:
        self.gained, self.unwritten = [0, 0], set[int]()

    @property
    def free(self) -> Any:
        return list_of(self.around.free)

    def take_many(self, count: int) -> Any:
        group, table = self.table()
        self.share_all(taken := blocks_between(group, len(table), len(table) + max(count, 0)))
        return taken

    def share_all(self, blocks: Any) -> None:
        for group in GROUPS:
            self.gained[group] += blocks.count(block_at(group, self.around.entry))

    def release(self, blocks: Any) -> None:
        for group in GROUPS:
            self.gained[group] -= blocks.count(block_at(group, self.around.entry))

    def num_free_among(self, blocks: Any) -> int:
        return self.around.revived

    def reset(self) -> bool:
        return False


class AnyCache(BlockManager):
    pool_type = cast(Any, CountingPool)

    @property
    def around(self) -> Surroundings:
        return cast(CountingPool, self.pool).around

    def no_hit(self) -> Hit:
        nothing = self.around.hit * 0  # Symbolic, so that the lists can be cut at a symbol.
        return Hit(0, tables_of(nothing, nothing))

    def longest_hit(self, request: Request) -> Hit:
        assume(self.around.hit < request.goal)
        window = self.layout.groups[WINDOW]
        held = rules.table_index(self.around.hit, window.block_size)
        tokens = held * window.block_size
        return Hit(tokens, tables_of(held, window.first_block(tokens)))

    def publish(self, request: Request, computed: int) -> None:
        if request.status is RequestStatus.LOADING:
            cast(CountingPool, self.pool).has_cached_a_load = True


class AnyHashes(Hasher):
    def next_hashes(self, request: Request, count: int) -> Any:
        return list_of(max(count, 0))


class BesideADecode(StepBuilder):
    """Only `pads` stands for anything. The others run as they are, with their paths merged."""

    def pads(self, request: Request, start: int) -> bool:
        """Then a request is padded whenever any could be. In a stalled step none is."""
        shares = self.shares
        self.shares = {Request(Arrive("another", ()), 0, []): Share(PlannedChunk(1, 1), [], False)}
        try:
            return super().pads(request, start)
        finally:
            self.shares = shares

    def next_chunk(self, request: Request) -> PlannedChunk:
        return PlannedChunk(*merged(partial(super().next_chunk, request)))

    def first_chunk(self, request: Request, start: int) -> PlannedChunk | None:
        """To wait and to get nothing differ only for the requests behind it."""
        plan = partial(super().first_chunk, request, start)
        return PlannedChunk(*merged(lambda: plan() or PlannedChunk(start, 0)))


class MergedAdmission(Admissions):
    def awaits_stale_output(self, request: Request) -> bool:
        ask = super().awaits_stale_output
        return cast(bool, merged(lambda: (ask(request),))[0])


class ArbitraryConnector(Connector):
    def __init__(self, around: Surroundings) -> None:
        self.around, self.transfers = around, []

    def lookup(self, request: str, known: int, local: int) -> tuple[int | None, bool]:
        if self.around.asks_again:
            return None, False
        is_async = bool(self.around.is_async)
        assume(self.around.claim <= rules.max_claim(known, local, is_async))
        return self.around.claim, is_async

    def allocated(self, request: str, tables: Tables, external: int) -> None:
        pass

    def finished(self, request: str, tables: Tables, completed: bool) -> bool:
        return bool(self.around.keeps)


@cache
def with_stand_ins(engine: Any) -> type[ReferenceEngine]:
    """The engine, which may be a mutant, with these in the place of some methods of its parts."""

    def over(part: type, stand_in: type) -> type:
        return stand_in if issubclass(stand_in, part) else type(part.__name__, (stand_in, part), {})

    def with_parts(owner: type, **parts: type) -> Any:
        return type(owner.__name__, (owner,), parts)

    scheduler = engine.scheduler_type
    return cast(
        type[ReferenceEngine],
        with_parts(
            engine,
            hasher_type=over(engine.hasher_type, AnyHashes),
            scheduler_type=with_parts(
                scheduler,
                manager_type=over(scheduler.manager_type, AnyCache),
                admission_type=over(scheduler.admission_type, MergedAdmission),
                batch_type=over(scheduler.batch_type, BesideADecode),
            ),
        ),
    )
