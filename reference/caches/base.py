"""What every cache group does. The defaults are those of plain attention."""

from typing import NamedTuple

from pagedcheck.reference.pool import BlockPool, Key
from pagedcheck.reference.request import Request
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.protocols.engine import BlocksStored


class Span(NamedTuple):
    """What a request needs room for. An async load has `start == end == slots`."""

    start: int
    """Tokens that are there before the step: computed, hit or loaded."""
    end: int
    slots: int
    """`end`, plus the drafter's slots."""


class Cache:
    def __init__(self, pool: BlockPool, layout: Layout, index: int) -> None:
        self.pool = pool
        self.layout = layout
        self.index = index
        self.group = layout.groups[index]
        self.block_size = self.group.block_size
        self.tokens_in_flight = layout.node.steps_in_flight * layout.node.token_budget

    # Hits

    def key(self, request: Request, tokens: int) -> Key:
        return self.index, request.hashes[tokens // self.layout.hash_block_size - 1]

    def hit_limit(self, request: Request) -> int:
        """A hit leaves a token to compute, and needs the hash of its last block (C2)."""
        hashed = len(request.hashes) * self.layout.hash_block_size
        return rules.round_down(min(hashed, request.goal - 1), self.layout.hit_alignment)

    def lookup(self, request: Request, tokens: int) -> list[int] | None:
        """The table for a hit of exactly `tokens`, if all that it needs is cached."""
        entries = self.group.entries_to_resume(tokens)
        table = [NULL_BLOCK] * entries.start
        for entry in entries:
            if (block := self.find(request, min((entry + 1) * self.block_size, tokens))) is None:
                return None
            table.append(block)
        return table

    def find(self, request: Request, tokens: int) -> int | None:
        return self.pool.find(self.key(request, tokens))

    # Growing and shrinking a table

    def num_wanted(self, table: list[int], span: Span) -> int:
        """How many blocks `grow` would take."""
        return max(rules.blocks_for(span.slots, self.block_size) - len(table), 0)

    def num_wanted_to_finish(self, table: list[int], prefill: Span) -> int:
        """How many more to expect it to take, if it goes through `prefill` in chunks."""
        return self.num_wanted(table, prefill)

    def grow(self, table: list[int], span: Span) -> list[int]:
        """Extend the table. Returns the blocks taken from the pool."""
        taken = self.pool.take_many(self.num_wanted(table, span))
        table += taken
        return taken

    def release_passed(self, request: Request, position: int) -> None:
        """Give back the blocks that neither `position` nor any later one reads."""
        table = request.tables[self.index]
        passed = min(self.group.first_block(max(position, 0)), len(table))
        self.pool.release(table[:passed][::-1])
        table[:passed] = [NULL_BLOCK] * passed

    def clip(self, table: list[int], computed: int) -> list[int]:
        """The view of a finished request's table that a connector gets (A2, A3)."""
        return table[: rules.blocks_for(computed, self.block_size)]

    # Entering the prefix cache

    def publish(self, request: Request, tokens: int) -> None:
        """Offer the blocks that lie wholly within `tokens` to the prefix cache."""
        table, first = request.tables[self.index], request.published[self.index]
        for entry in range(first, tokens // self.block_size):
            if table[entry] != NULL_BLOCK and self.is_worth_caching(request, entry):
                self.publish_block(request, (entry + 1) * self.block_size)
            request.published[self.index] = entry + 1

    def is_worth_caching(self, request: Request, entry: int) -> bool:
        return True

    def publish_block(self, request: Request, end: int) -> None:
        """The request's block in which its first `end` tokens end."""
        block = request.tables[self.index][rules.table_index(end - 1, self.block_size)]
        if self.pool.publish(block, self.key(request, end)):
            self.pool.events.append(self.stored_event(request, end))

    def stored_event(self, request: Request, end: int) -> BlocksStored:
        """All that a subscriber needs to rebuild the hash (C7)."""
        size = self.layout.hash_block_size if end % self.block_size else self.block_size
        start, depth = end - size, self.layout.lookahead.depth
        return BlocksStored(
            group=self.index,
            hashes=[self.key(request, end)[1]],
            parent=self.key(request, start)[1] if start else None,
            tokens=request.tokens[start:end],
            block_size=size,
            extra_keys=[request.extra_keys(start, end + depth) or None],
            lookahead_tokens=[request.tokens[end : end + depth]] if depth else None,
        )

    def checkpoint(self, request: Request) -> int:
        """Where a resend of this prompt would resume (C3)."""
        depth, alignment = self.layout.lookahead.depth, self.layout.hit_alignment
        return rules.reusable_prefix(request.prefill_len, depth, alignment)

    def is_retained(self, request: Request, entry: int) -> bool:
        """Whether some point at which a later request is likely to resume needs this entry.

        Those are where a resend, the next turn and a sibling would, and each multiple of the
        retention interval.
        """
        interval, unit = self.layout.node.retention_interval, self.layout.scheduler_block_size
        likely = self.checkpoint(request), request.prefill_len, request.junction
        points = [rules.round_down(point, unit) for point in likely]
        if interval != 0:
            spacing = interval or unit
            points.append(rules.blocks_for((entry + 1) * self.block_size, spacing) * spacing)
        return any(entry in self.group.entries_to_resume(point) for point in points)
