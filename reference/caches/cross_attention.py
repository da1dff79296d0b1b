"""Cross-attention: the table covers the encoder's output, whatever the decoder has computed."""

from pagedcheck.reference.caches.base import Cache, Span
from pagedcheck.spec import rules


class CrossAttentionCache(Cache):
    def num_wanted(self, table: list[int], span: Span) -> int:
        return rules.blocks_for(self.group.window, self.block_size) - len(table)

    def clip(self, table: list[int], computed: int) -> list[int]:
        return list(table)
