"""Chunked-local attention: a chunk's blocks go back to the pool when the next chunk begins."""

from pagedcheck.reference.caches.base import Cache
from pagedcheck.spec import rules


class ChunkedLocalCache(Cache):
    def peak_blocks(self) -> int:
        tokens = min(self.group.window + self.tokens_in_flight, self.layout.max_model_len)
        return rules.blocks_for(tokens, self.block_size)
