"""The kinds of attention, which differ in when their blocks may go back to the pool."""

from pagedcheck.reference.caches.base import Cache, Span
from pagedcheck.reference.request import Request
from pagedcheck.spec import rules


class FullCache(Cache):
    """Every block is needed until the request ends."""

    def publish(self, request: Request, tokens: int) -> None:
        super().publish(request, tokens)
        # With partial hits the prompt's checkpoint may lie inside a block. Later writes only
        # append to that block, so it can stay cached while it fills.
        checkpoint = self.checkpoint(request)
        if checkpoint % self.block_size and checkpoint <= tokens:
            block = request.tables[self.index][checkpoint // self.block_size]
            self.publish_block(request, block, checkpoint)


class SlidingWindowCache(Cache):
    """Blocks go back to the pool as the window moves on."""

    def peak_blocks(self) -> int:
        # One more, since the window need not start at a block edge.
        tokens = min(self.group.window - 1 + self.tokens_in_flight, self.layout.max_model_len)
        return rules.blocks_for(tokens, self.block_size) + 1

    def is_worth_caching(self, request: Request, entry: int) -> bool:
        return self.is_retained(request, entry)


class ChunkedLocalCache(Cache):
    """A chunk's blocks go back to the pool when the next chunk begins."""

    def peak_blocks(self) -> int:
        tokens = min(self.group.window + self.tokens_in_flight, self.layout.max_model_len)
        return rules.blocks_for(tokens, self.block_size)


class CrossAttentionCache(Cache):
    """The table covers the encoder's output, whatever the decoder has computed."""

    def num_wanted(self, table: list[int], span: Span) -> int:
        return rules.blocks_for(self.group.window, self.block_size) - len(table)

    def clip(self, table: list[int], computed: int) -> list[int]:
        return list(table)
