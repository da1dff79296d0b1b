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
    junction: int = 0
    """How far the first group alone would have hit, if that is further."""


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
        self.caches = [
            self.cache_types[group.kind](self.pool, layout, index)
            for index, group in enumerate(layout.groups)
        ]
        self.mambas = [cache for cache in self.caches if isinstance(cache, MambaCache)]
        self.holders: dict[str, Request] = {}
        # The orders to the worker, for the step being built.
        self.to_zero: list[int] = []
        self.copies: list[tuple[int, int]] = []

    # Hits

    def no_hit(self) -> Hit:
        return Hit(0, [[] for _ in self.caches])

    def longest_hit(self, request: Request) -> Hit:
        """The longest prefix at which every group can resume, leaving a token to compute."""
        hit = self._hit_in(request, self.caches)
        shared = self._hit_in(request, self.caches[:1]).tokens if len(self.caches) > 1 else 0
        return hit._replace(junction=shared) if shared > hit.tokens else hit

    def hit_before_state_load(self, request: Request) -> Hit:
        """If a load brings the recurrent state, only attention has to hit."""
        attention = self._hit_in(request, [each for each in self.caches if each not in self.mambas])
        # vLLM gives up on that where a cached state lies past attention's hit.
        is_usable = self._hit_in(request, self.mambas).tokens <= attention.tokens
        return attention if is_usable else self.longest_hit(request)

    def _hit_in(self, request: Request, caches: Sequence[Cache]) -> Hit:
        """The longest in these groups. The others get empty tables."""
        longest = self.caches[0].hit_limit(request) if self.layout.node.prefix_cache else 0
        for tokens in range(longest, 0, -self.layout.hit_alignment):
            tables = [c.lookup(request, tokens) if c in caches else [] for c in self.caches]
            if None not in tables:
                return Hit(tokens, [table for table in tables if table is not None])
        return self.no_hit()

    def is_ready(self, hit: Hit) -> bool:
        """A step's attention writes all precede its reads. Its states and copies come earlier."""
        read_early = [hit.tables[cache.index] for cache in (*self.mambas, *self._partial(hit))]
        return all(self.pool.unwritten.isdisjoint(table[-1:]) for table in read_early)

    def trim(self, hit: Hit, tokens: int, resume_at: int) -> Hit:
        """Keep of a hit only the first `tokens`, and only what `resume_at` needs."""
        tables = []
        for cache, table in zip(self.caches, hit.tables, strict=True):
            first = cache.group.first_block(resume_at)
            kept = table[first : rules.blocks_for(tokens, cache.block_size)]
            tables.append([NULL_BLOCK] * first + kept)
        return Hit(tokens, tables)

    def _partial(self, hit: Hit) -> list[Cache]:
        """The groups in which it ends inside a block."""
        caches = self.caches if self.layout.partial_hits else []
        return [cache for cache in caches if hit.tokens % cache.block_size]

    # Asking whether blocks fit

    def room_after(self, hit: Hit) -> int:
        """The free blocks left once the hit is adopted."""
        revived = sum(map(self.pool.num_free_among, hit.tables))
        return self.num_free() - revived - len(self._partial(hit))

    def num_wanted(self, request: Request, tables: list[list[int]], span: Span) -> int:
        pairs = zip(self.caches, tables, strict=True)
        own = sum(cache.num_wanted(table, span) for cache, table in pairs)
        return own + self._num_snapshots(request, span)

    def num_wanted_to_finish(self, request: Request, tables: list[list[int]], prefill: Span) -> int:
        pairs = zip(self.caches, tables, strict=True)
        own = sum(cache.num_wanted_to_finish(table, prefill) for cache, table in pairs)
        return own + self._num_snapshots(request, prefill)

    def _num_snapshots(self, request: Request, span: Span) -> int:
        return sum(cache.overwrites_cached_state(request, span) for cache in self.mambas)

    def fits(self, request: Request, span: Span) -> bool:
        return self.num_wanted(request, request.tables, span) <= self.num_free()

    # Taking them

    def adopt(self, request: Request, hit: Hit) -> None:
        self.holders[request.name] = request
        request.tables = [table[:] for table in hit.tables]
        request.published = [hit.tokens // cache.block_size for cache in self.caches]
        request.states = {hit.tokens} if self.mambas else set()
        for table in hit.tables:
            self.pool.share_all(table)
        for cache in self._partial(hit):
            self.copy_on_write(request.tables[cache.index])

    def copy_on_write(self, table: list[int]) -> None:
        """The request will write into its last block, which others may be reading."""
        source, table[-1] = table[-1], self.pool.take()
        self._copy(source, table[-1])
        self.pool.release([source])

    def _copy(self, source: int, target: int) -> None:
        """Both ends stay out of the pool until whoever takes the orders releases them."""
        self.pool.share_all((source, target))
        self.copies.append((source, target))

    def grow(self, request: Request, span: Span) -> None:
        for cache, table in zip(self.caches, request.tables, strict=True):
            if isinstance(cache, MambaCache) and cache.overwrites_cached_state(request, span):
                self._snapshot(table[rules.state_index(span.start, cache.block_size)])
            taken = cache.grow(table, span)
            if self.needs_zeroing(cache, span):
                self.to_zero += taken

    def _snapshot(self, block: int) -> None:
        """A running table can't change, so it is the cache that goes on with the copy."""
        copy = self.pool.take()
        self._copy(block, copy)
        self.pool.move_keys(block, copy)
        self.pool.release([copy])

    def needs_zeroing(self, cache: Cache, span: Span) -> bool:
        # An async load overwrites its blocks whole, and would race with the zeroing.
        return self.layout.recurrent and cache not in self.mambas and span.end > span.start

    def take_orders(self) -> tuple[list[int], list[tuple[int, int]]]:
        orders = self.to_zero, self.copies
        self.to_zero, self.copies = [], []
        return orders

    # Entering the prefix cache

    def publish_ahead(self, request: Request, tokens: int) -> None:
        """The request will have exactly these tokens once the step being built has run. Its blocks
        are cached before they are written, so that this very step can hit them.
        """
        for mamba in self.mambas if self.layout.node.prefix_cache else ():
            mamba.leave_state(request, tokens)
        self.publish(request, tokens)

    def publish(self, request: Request, computed: int) -> None:
        layout = self.layout
        if not layout.node.prefix_cache or request.load_unconfirmed:
            return
        usable = rules.round_down(computed, layout.hit_alignment)
        final = rules.publishable(
            usable, request.known, layout.lookahead.depth, layout.hash_block_size
        )
        for cache in self.caches:
            cache.publish(request, final)

    # Giving them back

    def release_passed(self, request: Request, position: int) -> None:
        for cache in self.caches if request.tables else ():
            cache.release_passed(request, position)

    def clip(self, request: Request) -> list[list[int]]:
        pairs = zip(self.caches, request.tables or self.no_hit().tables, strict=True)
        return [cache.clip(table, request.computed) for cache, table in pairs]

    def detach(self, request: Request) -> list[list[int]]:
        """Empty the request's tables. Returns their blocks, each from its end: of a cached
        prefix the tail is to be evicted first.
        """
        for mamba in self.mambas if request.tables else ():
            mamba.publish_resume_point(request)
        self.holders.pop(request.name, None)
        tables, request.tables = request.tables, []
        return [table[::-1] for table in tables]

    # The `Pool` view

    def num_free(self) -> int:
        return len(self.pool.free)

    def is_free(self, block: int) -> bool:
        return block in self.pool.free

    def tables(self, request: str) -> list[list[int]]:
        return self.holders[request].tables if request in self.holders else []

    def cached(self) -> list[tuple[int, Hashable, int]]:
        return [(*key, block) for block, keys in self.pool.keys_by_block.items() for key in keys]
