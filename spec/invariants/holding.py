"""Nothing leaks. A leak grows, and a small fixed reserve, which is policy, does not."""

from pagedcheck.spec import rules
from pagedcheck.spec.config import CacheGroup
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.observations.ledger import Chunk, InFlightStep

# The two ends of a table are bounded apart. Episodes are short, and a window that is never released
# would seldom outgrow the sum.
SPARE_AHEAD = 4
"""The blocks that a table may have before the request needs them."""
SPARE_BEHIND = 2
"""The blocks that it may keep once its window has moved past them."""
SPARE_IN_POOL = 8
"""The blocks that a pool may set aside at start-up."""


class Bounded(Invariant):
    """A request holds the blocks that its cache groups need, and at most four ahead of those and
    two behind a window.
    """

    name = "holding.bounded"
    silent = (
        "A failed load left the request the blocks that were to receive it. A step of a session's"
        " previous turn is still queued, and holds its window back."
    )

    def on_step(self, step: InFlightStep) -> None:
        for chunk in step.chunks:
            if chunk.work.blocks is not None and not self._is_excused(chunk):
                self._check_growth(chunk)
        media, room = self.ledger.media, self.layout.encoder_cache
        if media and (kept := sum(media.values())) > room:
            what = f"The worker must keep {', '.join(media)}. That is {kept} media tokens"
            self.report(f"{what}, and its encoder cache holds {room}.", "encoder")

    def _is_excused(self, chunk: Chunk) -> bool:
        if not chunk.request.has_earlier_turn or chunk.request.may_be_wound_back:
            return chunk.request.may_be_wound_back
        queued = (other for step in self.ledger.queue for other in step.chunks)
        return any(o.request is chunk.request and o.epoch != chunk.epoch for o in queued)

    def _check_growth(self, chunk: Chunk) -> None:
        request = chunk.request
        for index, group in enumerate(self.layout.groups):
            table = chunk.tables[index]
            if len(table) == chunk.old_lengths[index]:
                continue
            length = self._length_needed(chunk, group)
            if (ahead := len(table) - length) > self._spare_ahead(group):
                self._report(chunk, index, f"{ahead} ahead of need", self._spare_ahead(group))
            if group.kind == "full":
                continue
            real = self.engine.pool.tables(request.name)[index][:length]
            if (held := len(real) - real.count(NULL_BLOCK)) < len(real):
                self.saw("released window")
            # The bound on states has slack of its own. With more, few episodes would show a leak.
            spare = SPARE_BEHIND if group.follows_tokens else 0
            if (behind := held - self._blocks_needed(chunk, group, length)) > spare:
                self._report(chunk, index, f"{behind} that it has passed", spare)

    def _length_needed(self, chunk: Chunk, group: CacheGroup) -> int:
        layout = self.layout
        slots = rules.slots_for_step(chunk.end, 0, layout.lookahead.slots, layout.max_model_len)
        slots = max(slots, chunk.request.hit)  # A chunk may end inside the hit that it replays.
        drafts = self.node.num_drafts if group.kind == "mamba" else 0
        return group.fixed_blocks or rules.blocks_for(slots, group.block_size) + drafts

    def _blocks_needed(self, chunk: Chunk, group: CacheGroup, length: int) -> int:
        if not group.follows_tokens:
            return self.layout.max_blocks_held(group)
        # Released at the next allocation, and only up to what is settled.
        last = chunk.request.settled - 1
        passed = group.first_block(max(last - self.layout.lookahead.provisional, 0))
        return length - passed - len(group.gap(last, chunk.request.sequence.prompt_len))

    def _spare_ahead(self, group: CacheGroup) -> int:
        """vLLM asks every group for the same tokens, which take more of a smaller block."""
        sizes = (each.block_size for each in self.layout.groups if each.follows_tokens)
        size = max(sizes) if group.follows_tokens else group.block_size
        return rules.blocks_for(SPARE_AHEAD * size, group.block_size)

    def _report(self, chunk: Chunk, index: int, excess: str, limit: int) -> None:
        group = self.layout.groups[index]
        self.report(
            f"Request {chunk.request.name!r} has {chunk.end} tokens scheduled. Of {group.kind}"
            f" blocks of {group.block_size} it holds {excess}, and the limit is {limit}.",
            group.kind,
            chunk.tables[index],
        )


class IdleIsEmpty(Invariant):
    """When the engine is idle every block and encoder slot is free, exactly once."""

    name = "holding.idle-is-empty"
    silent = f"The pool set the blocks aside at start-up, and they are at most {SPARE_IN_POOL}."

    def __init__(self) -> None:
        self.usable = range(1, self.node.num_blocks)
        self.held_at_start = self._held() if self.ledger.set_aside else []

    def _held(self) -> list[int]:
        return [block for block in self.usable if not self.engine.pool.is_free(block)]

    def on_idle(self) -> None:
        if (slots := self.engine.held_media()) != 0:
            message = f"Every request has ended, and the encoder cache holds {slots} slots."
            self.report(message, "encoder")
        pool, usable, aside = self.engine.pool, len(self.usable), max(self.ledger.set_aside, 0)
        # By count, since a reserve may be spent, and filled again with other blocks.
        fewest = usable - min(aside, SPARE_IN_POOL)
        most = usable - aside + sum(map(pool.is_free, self.held_at_start))
        if not fewest <= (free := pool.num_free()) <= most:
            held = [block for block in self._held() if block not in self.held_at_start]
            self.report(
                f"Every request and transfer has ended, and the pool counts {free} of {usable}"
                f" blocks free{f', with {aside} set aside at start-up' if aside else ''}."
                f" Still held: {held}.",
                "leak" if free < fewest else "freed twice",
                held,
            )


class RowsReleased(Invariant):
    """When the engine is idle the worker has been told to drop every request."""

    name = "holding.rows-released"

    def on_idle(self) -> None:
        if self.ledger.rows and not self.engine.has_work():
            what = f"Every request has ended, and the worker still has {sorted(self.ledger.rows)}"
            self.report(f"{what}. It keeps their state until a step lists them as finished.")


class HostMemory(Invariant):
    """When the engine is idle neither the scheduler nor the model runner keeps anything for ended
    requests, and the scheduler nothing larger than its pool accounts for.
    """

    name = "holding.host-memory"
    silent = "The episode lacks `host-memory`, or has already broken another invariant."

    def on_idle(self) -> None:
        if not (self.config.audits_memory and self.is_first()) or self.engine.has_work():
            return
        self.saw("memory audit")
        layout, connector = self.layout, self.config.connector
        blocks = self.node.num_blocks + (connector.store_blocks if connector else 0)
        hashes = blocks * (layout.scheduler_block_size // layout.hash_block_size)
        # Twice the hashes, for what is pruned lazily, and some room for tables of a fixed size.
        limit = 2 * hashes + layout.encoder_cache + self.node.max_requests + 16
        for container in self.engine.containers():
            what = f"Every request and transfer has ended, and {container.path}"
            if container.requests:
                message = f"{what} still has an entry for {min(container.requests)!r}."
                self.report(message, "ended request")
            elif container.size > limit:
                message = f"{what} has {container.size} entries. The pool accounts for {limit}."
                self.report(message, "grown")
