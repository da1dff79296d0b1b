"""Sliding-window attention: blocks go back to the pool as the window moves on."""

from pagedcheck.reference.caches.base import Cache
from pagedcheck.reference.request import Request
from pagedcheck.spec import rules


class SlidingWindowCache(Cache):
    def peak_blocks(self) -> int:
        # One more, since the window need not start at a block edge.
        tokens = min(self.group.window - 1 + self.tokens_in_flight, self.layout.max_model_len)
        return rules.blocks_for(tokens, self.block_size) + 1

    def is_worth_caching(self, request: Request, entry: int) -> bool:
        return self.is_retained(request, entry)
