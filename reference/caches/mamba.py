"""Recurrent state. A step leaves its state in the block of its last token, and one more block
after that for each draft. A state can be cached only if a step left it exactly where a hash ends.
"""

from pagedcheck.reference.caches.base import Cache, Span
from pagedcheck.reference.request import Request
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK


class MambaCache(Cache):
    # Growing and shrinking a table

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

    def grow(self, table: list[int], span: Span) -> list[int]:
        taken = self.pool.take_many(self.num_wanted(table, span))
        supply = list(taken)
        for entry in self._spare_entries(table, span):
            supply.append(table[entry])
            table[entry] = NULL_BLOCK
        used = self._entries_used(span)
        for entry in range(len(table), max(used) + 1):
            table.append(supply.pop() if entry in used else NULL_BLOCK)
        return taken

    def release_passed(self, request: Request, position: int) -> None:
        table = request.tables[self.index]
        kept = rules.state_index(self._resume_point(request), self.block_size)
        for entry in reversed(range(min(self.group.first_block(position), len(table)))):
            if entry != kept:
                self.pool.release([table[entry]])
                table[entry] = NULL_BLOCK

    def clip(self, table: list[int], computed: int) -> list[int]:
        return table[:]

    # The states that are cached

    def is_worth_caching(self, request: Request, entry: int) -> bool:
        at_boundary = (entry + 1) * self.block_size in request.states
        return at_boundary and self.is_retained(request, entry)

    def leave_state(self, request: Request, tokens: int) -> None:
        """The request's live state will be that of exactly `tokens`."""
        request.states.add(tokens)
        is_inside = tokens % self.block_size and not request.load_unconfirmed
        if is_inside and tokens == self.checkpoint(request):
            self.publish_block(request, tokens)

    def overwrites_cached_state(self, request: Request, span: Span) -> bool:
        """Whether this step goes on in a block whose state others could resume from."""
        if not request.tables or span.start % self.block_size == 0:
            return False
        table, entry = request.tables[self.index], rules.state_index(span.start, self.block_size)
        return entry < len(table) and table[entry] in self.pool.keys_by_block

    def _resume_point(self, request: Request) -> int:
        """The last block boundary in its output, or 0. Where no interval is retained, the state
        there is kept for the conversation's next turn.
        """
        if not self.layout.node.prefix_cache or self.layout.node.retention_interval != 0:
            return 0
        last = rules.round_down(request.settled, self.block_size)
        boundaries = range(last, request.prefill_len, -self.block_size)
        return next((tokens for tokens in boundaries if tokens in request.states), 0)

    def publish_resume_point(self, request: Request) -> None:
        tokens, table = self._resume_point(request), request.tables[self.index]
        is_hashed = 0 < tokens <= len(request.hashes) * self.layout.hash_block_size
        block = table[rules.state_index(tokens, self.block_size)] if is_hashed else NULL_BLOCK
        if block != NULL_BLOCK and not request.load_unconfirmed:
            self.publish_block(request, tokens)
            self.pool.unwritten.discard(block)

    # Chunks

    def chunk_end(self, request: Request, start: int, end: int, most: int) -> int:
        """Cut a prefill chunk so that it leaves states which can be cached (C3).

        `most` is the longest chunk that any step could give. If that is a block or more, a chunk
        that can't reach the next boundary waits for a step in which it can.
        """
        prefill_end = max(request.prefill_len, request.goal - 1)
        if start >= prefill_end:
            return end
        aligned = rules.round_down(end, self.block_size)
        if end < prefill_end and (aligned > start or self.block_size <= most):
            end = max(aligned, start)
        stops = *self._checkpoints(request), self.next_boundary(request, start)
        return min((stop for stop in stops if start < stop < end), default=end)

    def _checkpoints(self, request: Request) -> tuple[int, ...]:
        """The last block boundary that a hit could end at, the partial one, and the junction."""
        last = rules.reusable_prefix(request.goal, self.layout.lookahead.depth, self.block_size)
        junction = rules.round_down(request.junction, self.block_size)
        return last, max(last, self.checkpoint(request)), junction

    def next_boundary(self, request: Request, start: int) -> int:
        """A chunk from inside a block finishes that block, unless no chunk may end there (C5)."""
        boundary = rules.blocks_for(start, self.block_size) * self.block_size
        return 0 if 0 < request.known - boundary < self.layout.lookahead.reads else boundary
