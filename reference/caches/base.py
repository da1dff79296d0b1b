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

    def first_needed(self, position: int) -> int:
        return self.group.first_block(position)

    def key(self, request: Request, tokens: int) -> Key:
        return self.index, request.hashes[tokens // self.layout.hash_block_size - 1]

    def lookup(self, request: Request, tokens: int) -> list[int] | None:
        """The table for a hit of exactly `tokens`, if all that it needs is cached."""
        entries = self.group.entries_to_resume(tokens)
        table = [NULL_BLOCK] * entries.start
        for entry in entries:
            block = self.pool.find(self.key(request, min((entry + 1) * self.block_size, tokens)))
            if block is None:
                return None
            table.append(block)
        return table

    def num_wanted(self, table: list[int], span: Span) -> int:
        """How many blocks `grow` would take."""
        return max(rules.blocks_for(span.slots, self.block_size) - len(table), 0)

    def num_wanted_to_finish(self, table: list[int], tokens: int) -> int:
        """How many more blocks it takes to prefill `tokens` in chunks."""
        held = len(table) - table.count(NULL_BLOCK)
        whole = self.num_wanted(table, Span(0, tokens, tokens))
        return min(whole, max(self.peak_blocks() - held, 0))

    def peak_blocks(self) -> int:
        """The most that one request holds during a prefill."""
        return self.layout.node.num_blocks

    def grow(self, table: list[int], span: Span) -> list[int]:
        """Extend the table. Returns the blocks taken from the pool."""
        taken = [self.pool.take() for _ in range(self.num_wanted(table, span))]
        table += taken
        return taken

    def release_passed(self, table: list[int], settled: int) -> None:
        """Give back the blocks that no later step can read."""
        passed = min(self.first_needed(settled), len(table))
        self.pool.release(reversed(table[:passed]))
        table[:passed] = [NULL_BLOCK] * passed

    def clip(self, table: list[int], computed: int) -> list[int]:
        """The view of a finished request's table that a connector gets (A2, A3)."""
        return table[: rules.blocks_for(computed, self.block_size)]

    def publish(self, request: Request, tokens: int) -> None:
        """Offer the blocks that lie wholly within `tokens` to the prefix cache."""
        table, first = request.tables[self.index], request.published[self.index]
        for entry in range(first, tokens // self.block_size):
            if table[entry] != NULL_BLOCK and self.is_worth_caching(request, entry):
                self.publish_block(request, table[entry], (entry + 1) * self.block_size)
            request.published[self.index] = entry + 1

    def is_worth_caching(self, request: Request, entry: int) -> bool:
        return True

    def publish_block(self, request: Request, block: int, end: int) -> None:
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
        return rules.reusable_prefix(request.prompt_len, depth, alignment)

    def is_retained(self, request: Request, entry: int) -> bool:
        """Whether the retention setting keeps some resume point that needs this entry."""
        interval = self.layout.node.retention_interval
        if interval is None:
            return True
        prompt_end = rules.round_down(request.prompt_len, self.layout.hit_alignment)
        points = [self.checkpoint(request), prompt_end]
        if interval:
            points.append(rules.blocks_for((entry + 1) * self.block_size, interval) * interval)
        return any(entry in self.group.entries_to_resume(point) for point in points)
