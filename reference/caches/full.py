"""Full attention: every block is needed until the request ends."""

from pagedcheck.reference.caches.base import Cache
from pagedcheck.reference.request import Request


class FullCache(Cache):
    def publish(self, request: Request, tokens: int) -> None:
        super().publish(request, tokens)
        # With partial hits the prompt's checkpoint may lie inside a block. Later writes only
        # append to that block, so it can stay cached while it fills.
        checkpoint = self.checkpoint(request)
        if checkpoint % self.block_size and checkpoint <= tokens:
            block = request.tables[self.index][checkpoint // self.block_size]
            self.publish_block(request, block, checkpoint)
