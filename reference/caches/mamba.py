"""Recurrent state. A step leaves its state in the block of its last token, and one more block
after that for each draft. A block can be cached only if a step left it exactly at its boundary.
"""

from pagedcheck.reference.caches.base import Cache, Span
from pagedcheck.reference.request import Request
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK


class MambaCache(Cache):
    def _entries_used(self, span: Span) -> set[int]:
        entries = {rules.state_index(span.start, self.block_size)} if span.start else set()
        running = rules.state_index(span.end, self.block_size)
        return entries | set(range(running, running + 1 + self.layout.node.num_drafts))

    def _spare_entries(self, table: list[int], span: Span) -> range:
        """Draft blocks that a long chunk jumps over. They move to the end of the table."""
        first = rules.blocks_for(span.start, self.block_size)
        return range(first, min(rules.state_index(span.end, self.block_size), len(table)))

    def num_wanted(self, table: list[int], span: Span) -> int:
        missing = sum(entry >= len(table) for entry in self._entries_used(span))
        return missing - len(self._spare_entries(table, span))

    def num_wanted_to_finish(self, table: list[int], tokens: int) -> int:
        held = len(table) - table.count(NULL_BLOCK)
        moves = self.layout.node.prefix_cache and held > 0
        return max(1 + moves + self.layout.node.num_drafts - held, 0)

    def grow(self, table: list[int], span: Span) -> list[int]:
        taken = [self.pool.take() for _ in range(self.num_wanted(table, span))]
        supply = list(taken)
        for entry in self._spare_entries(table, span):
            supply.append(table[entry])
            table[entry] = NULL_BLOCK
        used = self._entries_used(span)
        for entry in range(len(table), max(used) + 1):
            table.append(supply.pop() if entry in used else NULL_BLOCK)
        return taken

    def clip(self, table: list[int], computed: int) -> list[int]:
        return list(table)

    def is_worth_caching(self, request: Request, entry: int) -> bool:
        at_boundary = (entry + 1) * self.block_size in request.states
        return at_boundary and self.is_retained(request, entry)

    def chunk_end(self, request: Request, start: int, end: int, most: int) -> int:
        """Cut a prefill chunk so that it leaves states which can be cached (C3).

        `most` is the longest chunk that any step could give. If that is a block or more, a chunk
        that can't reach the next boundary waits for a step in which it can.
        """
        aligned = rules.round_down(end, self.block_size)
        if end < request.goal and (aligned > start or self.block_size <= most):
            end = max(aligned, start)
        checkpoint = self.checkpoint(request)
        stops = (rules.round_down(checkpoint, self.block_size), checkpoint)
        return next((stop for stop in stops if start < stop < end), end)

    def is_at_partial_checkpoint(self, request: Request, span: Span) -> bool:
        """Whether this step is about to overwrite a state that a resend could resume from."""
        inside_block = span.start % self.block_size != 0
        leaves_it = span.start in request.states and span.end > span.start
        return inside_block and leaves_it and span.start == self.checkpoint(request)
