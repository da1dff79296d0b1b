"""The block manager: prefix hits, and the block tables of all cache groups."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from pagedcheck.reference.caches import attention
from pagedcheck.reference.caches.base import Cache, Span
from pagedcheck.reference.caches.mamba import MambaCache
from pagedcheck.reference.pool import BlockPool
from pagedcheck.reference.request import Request
from pagedcheck.spec import rules
from pagedcheck.spec.config import GroupKind
from pagedcheck.spec.layout import NULL_BLOCK, Layout


class Hit(NamedTuple):
    tokens: int
    tables: list[list[int]]


class BlockManager:
    pool_type = BlockPool
    cache_types: dict[GroupKind, type[Cache]] = {
        "full": attention.FullCache,
        "sliding-window": attention.SlidingWindowCache,
        "chunked-local": attention.ChunkedLocalCache,
        "mamba": MambaCache,
        "cross-attention": attention.CrossAttentionCache,
    }

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.pool = self.pool_type(layout.node.num_blocks)
        self.capacity = layout.node.num_blocks - 1
        self.caches = [
            self.cache_types[group.kind](self.pool, layout, index)
            for index, group in enumerate(layout.groups)
        ]
        self.mambas = [cache for cache in self.caches if isinstance(cache, MambaCache)]
        self.holders: dict[str, Request] = {}
        self.copies_in_flight = 0
        # The step being built: its orders to the worker, and the blocks whose states it makes.
        self.to_zero: list[int] = []
        self.copies: list[tuple[int, int]] = []
        self.unwritten_states: set[int] = set()

    # Hits

    def no_hit(self) -> Hit:
        return Hit(0, [[] for _ in self.caches])

    def longest_hit(self, request: Request) -> Hit:
        """The longest prefix at which every group can resume, leaving a token to compute."""
        if not self.layout.node.prefix_cache:
            return self.no_hit()
        alignment = self.layout.hit_alignment
        hashed = len(request.hashes) * self.layout.hash_block_size
        longest = rules.round_down(min(hashed, request.goal - 1), alignment)
        for tokens in range(longest, 0, -alignment):
            tables = [cache.lookup(request, tokens) for cache in self.caches]
            if None not in tables:
                return Hit(tokens, [table for table in tables if table is not None])
        return self.no_hit()

    def is_ready(self, hit: Hit) -> bool:
        """A step's attention writes all precede its reads. Its recurrent states do not."""
        return all(self.unwritten_states.isdisjoint(hit.tables[m.index]) for m in self.mambas)

    def trim(self, hit: Hit, tokens: int, resume_at: int) -> Hit:
        """Keep of a hit only the first `tokens`, and only what `resume_at` needs."""
        tables = []
        for cache, table in zip(self.caches, hit.tables, strict=True):
            first = cache.first_needed(resume_at)
            kept = table[first : rules.blocks_for(tokens, cache.block_size)]
            tables.append([NULL_BLOCK] * first + kept)
        return Hit(tokens, tables)

    # Asking whether blocks fit

    def room_after(self, hit: Hit) -> int:
        """The free blocks left once the hit is adopted."""
        revived = sum(block in self.pool.free for table in hit.tables for block in table)
        return len(self.pool.free) - revived - len(self._partial_groups(hit))

    def num_wanted(self, request: Request, tables: list[list[int]], span: Span) -> int:
        pairs = zip(self.caches, tables, strict=True)
        snapshots = sum(cache.is_at_partial_checkpoint(request, span) for cache in self.mambas)
        return snapshots + sum(cache.num_wanted(table, span) for cache, table in pairs)

    def num_wanted_to_finish(self, tables: list[list[int]], tokens: int) -> int:
        pairs = zip(self.caches, tables, strict=True)
        return sum(cache.num_wanted_to_finish(table, tokens) for cache, table in pairs)

    def fits(self, request: Request, span: Span) -> bool:
        return self.num_wanted(request, request.tables, span) <= len(self.pool.free)

    # Taking them

    def adopt(self, request: Request, hit: Hit) -> None:
        self.holders[request.name] = request
        request.tables = [list(table) for table in hit.tables]
        request.published = [hit.tokens // cache.block_size for cache in self.caches]
        request.states = set()
        for table in hit.tables:
            for block in table:
                self.pool.share(block)
        for index in self._partial_groups(hit):
            self.copy_on_write(request.tables[index])

    def _partial_groups(self, hit: Hit) -> list[int]:
        return [cache.index for cache in self.caches if hit.tokens % cache.block_size]

    def copy_on_write(self, table: list[int]) -> None:
        """The request will write into its last block, which others may be reading."""
        source, table[-1] = table[-1], self.pool.take()
        self._copy(source, table[-1])
        self.pool.release([source])

    def _copy(self, source: int, target: int) -> None:
        # Both ends stay out of the pool until the step that copies them is retired.
        self.pool.share(source)
        self.pool.share(target)
        self.copies.append((source, target))
        self.copies_in_flight += 1

    def end_copies(self, copies: Sequence[tuple[int, int]]) -> None:
        self.pool.release(block for copy in copies for block in copy)
        self.copies_in_flight -= len(copies)

    def grow(self, request: Request, span: Span) -> None:
        for mamba in self.mambas:
            if mamba.is_at_partial_checkpoint(request, span):
                self._snapshot(request, mamba, span.start)
        for cache, table in zip(self.caches, request.tables, strict=True):
            taken = cache.grow(table, span)
            if self.needs_zeroing(cache, span):
                self.to_zero += taken

    def needs_zeroing(self, cache: Cache, span: Span) -> bool:
        # An async load overwrites its blocks whole, and would race with the zeroing.
        return self.layout.recurrent and cache not in self.mambas and span.end > span.start

    def _snapshot(self, request: Request, mamba: MambaCache, tokens: int) -> None:
        block = self.pool.take()
        self._copy(request.tables[mamba.index][tokens // mamba.block_size], block)
        mamba.publish_block(request, block, tokens)
        self.unwritten_states.add(block)
        self.pool.release([block])

    def publish(self, request: Request, computed: int) -> None:
        if not self.layout.node.prefix_cache or request.load_unconfirmed:
            return
        depth, size = self.layout.lookahead.depth, self.layout.hash_block_size
        for cache in self.caches:
            cache.publish(request, rules.publishable(computed, request.known, depth, size))

    def expect_state(self, request: Request, tokens: int) -> None:
        """The step being built leaves the request's state at exactly `tokens`."""
        request.states.add(tokens)
        for mamba in self.mambas:
            entry = rules.state_index(tokens, mamba.block_size)
            self.unwritten_states.add(request.tables[mamba.index][entry])

    def take_orders(self) -> tuple[list[int], list[tuple[int, int]]]:
        orders = self.to_zero, self.copies
        self.to_zero, self.copies, self.unwritten_states = [], [], set()
        return orders

    # Giving them back

    def release_passed(self, request: Request) -> None:
        for cache, table in zip(self.caches, request.tables, strict=True):
            cache.release_passed(table, request.settled)

    def clip(self, request: Request) -> list[list[int]]:
        pairs = zip(self.caches, request.tables or self.no_hit().tables, strict=True)
        return [cache.clip(table, request.computed) for cache, table in pairs]

    def detach(self, request: Request) -> list[int]:
        """Empty the request's tables. Returns its blocks, in the order to release them."""
        self.holders.pop(request.name, None)
        tables, request.tables = request.tables, []
        return [block for table in tables for block in reversed(table)]

    # The `Pool` view

    def num_free(self) -> int:
        return len(self.pool.free)

    def is_free(self, block: int) -> bool:
        return block in self.pool.free

    def tables(self, request: str) -> list[list[int]]:
        return self.holders[request].tables if request in self.holders else []

    def cached(self) -> list[tuple[int, Hashable, int]]:
        return [(*key, block) for block, keys in self.pool.keys_by_block.items() for key in keys]
