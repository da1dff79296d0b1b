"""Mutants that get hashes, hits, the pool or KV events wrong."""

from typing import Any

from msgspec.structs import replace

from pagedcheck.reference.caches.attention import ChunkedLocalCache, FullCache, SlidingWindowCache
from pagedcheck.reference.caches.base import Cache, Span
from pagedcheck.reference.caches.mamba import MambaCache
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.hashing import Hasher
from pagedcheck.reference.manager import BlockManager, Hit
from pagedcheck.reference.mutants.registry import mutant
from pagedcheck.reference.pool import BlockPool, Key
from pagedcheck.reference.request import Request
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import BlocksStored

# Hashes


@mutant("hash.lookahead-known", "prefix-cache spec", "C1")
class HashBeforeLookaheadIsKnown(Hasher):
    def num_hashes(self, request: Request) -> int:
        return request.known // self.block_size


@mutant("hash.equal-means-equal", "prefix-cache", "C1")
class HashIgnoresSalt(Hasher):
    def extra_keys(self, request: Request, start: int, end: int) -> tuple[object, ...]:
        return ()


@mutant("hash.equal-means-equal", "prefix-cache multimodal spec", "C1")
class HashIgnoresLookaheadMedia(Hasher):
    def extra_keys(self, request: Request, start: int, end: int) -> tuple[object, ...]:
        return super().extra_keys(request, start, start + self.block_size)


@mutant("content.target-kv", "prefix-cache lora", "C1")
class HashIgnoresAdapter(Hasher):
    def extra_keys(self, request: Request, start: int, end: int) -> tuple[object, ...]:
        return (request.arrive.salt,)


@mutant("content.draft-kv", "prefix-cache spec", "C2")
class HashIgnoresLookahead(ReferenceEngine):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.hasher.lookahead = 0
        self.traits = replace(self.traits, hash_lookahead=0, drops_last_hit=True)


@mutant("content.draft-kv", "prefix-cache spec", "C4")
class DropsTheLastBlockInstead(HashIgnoresLookahead):
    """What vLLM did before lookahead hashes. A hit can still chain blocks of two requests."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.layout.lookahead.depth:
            self.blocks.__class__ = HitsOneBlockShort


# Hits


@mutant("reuse.hits-in-full", "prefix-cache", "C3")
class HitsOneBlockShort(BlockManager):
    def longest_hit(self, request: Request) -> Hit:
        hit = super().longest_hit(request)
        if len(self.caches) > 1 or self.layout.groups[0].kind != "full":
            return self.no_hit()
        return self.trim(hit, max(hit.tokens - self.layout.hit_alignment, 0), 0)


@mutant("reuse.hits-in-full", "prefix-cache chunked-prefill mamba", "C3")
class SkipsTheCheckpoint(MambaCache):
    def chunk_end(self, request: Request, start: int, end: int, most: int) -> int:
        return end


@mutant("content.state", "prefix-cache chunked-prefill mamba", "C3")
class CachesAMidBlockState(MambaCache):
    """Its chunks may go on from inside a block to a later one, and it caches what they leave."""

    def next_boundary(self, request: Request, start: int) -> int:
        return 0

    def is_worth_caching(self, request: Request, entry: int) -> bool:
        return True


@mutant("content.state", "prefix-cache chunked-prefill mamba")
class HitsAStateOfThisStep(BlockManager):
    def is_ready(self, hit: Hit) -> bool:
        return True


@mutant("ownership.exclusive", "prefix-cache")
class RevivedBlockStaysListed(BlockPool):
    """A hit on a free block leaves it in the queue that new blocks are taken from."""

    listed: tuple[int, ...] = ()

    def share(self, block: int) -> None:
        if block in self.free:
            self.listed += (block,)
        super().share(block)

    def take(self) -> int:
        block, self.listed = next(iter(self.listed), 0), self.listed[1:]
        if block and self.references[block]:
            self.references[block] += 1
            return block
        return super().take()


@mutant("content.target-kv", "prefix-cache chunked-prefill mamba partial-hits")
class CopiesOnlyStates(BlockManager):
    def copy_on_write(self, table: list[int]) -> None:
        source, table[-1] = table[-1], self.pool.take()
        if any(self.pool.keys_by_block[source][0][0] == mamba.index for mamba in self.mambas):
            self._copy(source, table[-1])
        self.pool.release([source])


@mutant("reuse.hits-in-full", "prefix-cache spec", "C6")
class PublishesOnlyOnAllocation(ReferenceEngine):
    def publish_on_append(self, request: Request) -> None:
        pass


@mutant("content.target-kv", "prefix-cache chunked-prefill", "C6")
class PublishesPastComputed(BlockManager):
    def publish(self, request: Request, computed: int) -> None:
        allocated = len(request.tables[0]) * self.layout.groups[0].block_size
        super().publish(request, allocated)


# The pool


@mutant("content.target-kv", "prefix-cache")
class ReusedBlockStaysCached(BlockPool):
    def evict(self, block: int) -> None:
        pass


@mutant("ownership.held", "prefix-cache")
class HitTakesNoReference(BlockPool):
    def share(self, block: int) -> None:
        if block in self.free:
            super().share(block)


@mutant("content.target-kv", "sliding-window")
class ReleasesTheWindowEarly(SlidingWindowCache):
    def release_passed(self, request: Request, position: int) -> None:
        super().release_passed(request, position + 1)


@mutant("holding.bounded", "chunked-local")
class NeverReleasesTheWindow(ChunkedLocalCache):
    def release_passed(self, request: Request, position: int) -> None:
        pass


@mutant("holding.bounded", "sliding-window")
class WindowFallsBehind(SlidingWindowCache):
    def release_passed(self, request: Request, position: int) -> None:
        super().release_passed(request, position // 2)


@mutant("holding.bounded", "mamba prefix-cache chunked-prefill")
class KeepsEveryState(MambaCache):
    def release_passed(self, request: Request, position: int) -> None:
        pass


@mutant("holding.bounded")
class TakesABlockEachStep(FullCache):
    def num_wanted(self, table: list[int], span: Span) -> int:
        has_room = len(table) * self.block_size < self.layout.max_model_len
        return max(super().num_wanted(table, span), has_room)


@mutant("holding.idle-is-empty")
class LeaksBesideAReserve(BlockManager):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.pool.take()

    def detach(self, request: Request) -> list[list[int]]:
        return [blocks[1:] for blocks in super().detach(request)]


@mutant("content.zeroed", "mamba")
class NeverZeroes(BlockManager):
    def needs_zeroing(self, cache: Cache, span: Span) -> bool:
        return False


# KV events


@mutant("events.well-formed", "prefix-cache kv-events spec", "C7")
class EventOmitsLookahead(FullCache):
    def stored_event(self, request: Request, end: int) -> BlocksStored:
        return replace(super().stored_event(request, end), lookahead_tokens=None)


@mutant("events.well-formed", "prefix-cache kv-events spec", "C7")
class EventNestsExtraKeys(FullCache):
    def stored_event(self, request: Request, end: int) -> BlocksStored:
        event = super().stored_event(request, end)
        if event.lookahead_tokens:
            return replace(event, extra_keys=[(event.extra_keys, *event.lookahead_tokens[0])])
        return event


@mutant("events.mirror-cache", "prefix-cache kv-events", "C7")
class EvictsSilently(BlockPool):
    def announce_removal(self, key: Key) -> None:
        pass
