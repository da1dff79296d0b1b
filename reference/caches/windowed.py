"""Sliding-window and chunked-local attention. They differ only in `CacheGroup.first_read`."""

from pagedcheck.reference.caches.base import Cache
from pagedcheck.reference.request import Request
from pagedcheck.spec.layout import NULL_BLOCK


class WindowedCache(Cache):
    def num_wanted_to_finish(self, table: list[int], tokens: int) -> int:
        # Blocks come back as the window moves on, so a long prompt never holds them all.
        held = sum(block != NULL_BLOCK for block in table)
        room = max(self.layout.max_blocks_held(self.group) - held, 0)
        return min(super().num_wanted_to_finish(table, tokens), room)

    def is_worth_caching(self, request: Request, entry: int) -> bool:
        return self.group.kind == "chunked-local" or self.is_retained(request, entry)
