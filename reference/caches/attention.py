"""The kinds of attention, which differ in when their blocks may go back to the pool."""

from abc import ABC, abstractmethod

from pagedcheck.reference.caches.base import Cache, Span
from pagedcheck.reference.request import Request
from pagedcheck.spec import rules


class FullCache(Cache):
    """Every block is needed until the request ends."""

    def find(self, request: Request, tokens: int) -> int | None:
        """A hit that ends inside a block can also use one that holds more of the same text."""
        most = min(tokens + -tokens % self.block_size, self.hit_limit(request))
        ends = range(most, tokens - 1, -self.layout.hit_alignment)
        blocks = [block for end in ends if (block := self.pool.find(self.key(request, end)))]
        return min(blocks, key=self.pool.unwritten.__contains__, default=None)

    def publish(self, request: Request, tokens: int) -> None:
        super().publish(request, tokens)
        # With partial hits the prompt's checkpoint may lie inside a block. Later writes only
        # append to that block, so it can stay cached while it fills.
        checkpoint = self.checkpoint(request)
        if checkpoint % self.block_size and checkpoint <= tokens:
            self.publish_block(request, checkpoint)


class WindowCache(Cache, ABC):
    """Blocks go back to the pool as the window moves on."""

    @abstractmethod
    def peak_blocks(self) -> int:
        """The most that one request holds during a prefill."""

    def num_wanted_to_finish(self, table: list[int], prefill: Span) -> int:
        return min(self.num_wanted(table, prefill), max(self.peak_blocks() - len(table), 0))


class SlidingWindowCache(WindowCache):
    def peak_blocks(self) -> int:
        reach = self.group.window - 1 + self.layout.lookahead.provisional + self.tokens_in_flight
        # One more, since the window need not start at a block edge.
        return rules.blocks_for(min(reach, self.layout.max_model_len), self.block_size) + 1

    def release_passed(self, request: Request, position: int) -> None:
        super().release_passed(request, position - self.layout.lookahead.provisional)

    def is_worth_caching(self, request: Request, entry: int) -> bool:
        return self.is_retained(request, entry)


class ChunkedLocalCache(WindowCache):
    def peak_blocks(self) -> int:
        tokens = min(self.group.window + self.tokens_in_flight, self.layout.max_model_len)
        return rules.blocks_for(tokens, self.block_size)


class CrossAttentionCache(Cache):
    """The table covers the encoder's output, whatever the decoder has computed."""

    def num_wanted(self, table: list[int], span: Span) -> int:
        return self.group.fixed_blocks - len(table)

    def clip(self, table: list[int], computed: int) -> list[int]:
        return table[:]
