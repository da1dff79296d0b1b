"""Nobody keeps more than it needs."""

from pagedcheck.spec import rules
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.observations.ledger import Chunk, InFlightStep


class Bounded(Invariant):
    """A request holds no more blocks than its cache groups need."""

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
        layout, request = self.layout, chunk.request
        slots = rules.slots_for_step(chunk.end, 0, layout.lookahead.slots, layout.max_model_len)
        slots = max(slots, request.hit)  # A chunk may end inside the hit that it replays.
        for index, group in enumerate(layout.groups):
            table = chunk.tables[index]
            if len(table) == chunk.old_lengths[index]:
                continue
            held, allowed = len(table), rules.blocks_for(slots, group.block_size)
            if group.kind != "full":
                real = self.engine.pool.tables(request.name)[index]
                if (held := len(real) - real.count(NULL_BLOCK)) < len(real):
                    self.saw("released window")
                if group.follows_tokens:
                    # Released at the next allocation, and only up to what is settled.
                    last = request.settled - 1
                    allowed -= group.first_block(max(last - layout.lookahead.provisional, 0))
                    allowed -= len(group.gap(last, request.sequence.prompt_len))
                else:
                    allowed = layout.max_blocks_held(group)
            if held > allowed:
                self.report(
                    f"Request {request.name!r} holds {held} {group.kind} blocks of"
                    f" {group.block_size} with {chunk.end} tokens scheduled, and needs at most"
                    f" {allowed}.",
                    group.kind,
                    table,
                )


class IdleIsEmpty(Invariant):
    """When the engine is idle every block and encoder slot is free, exactly once."""

    name = "holding.idle-is-empty"

    def on_idle(self) -> None:
        if (slots := self.engine.held_media()) != 0:
            message = f"Every request has ended, and the encoder cache holds {slots} slots."
            self.report(message, "encoder")
        pool, usable = self.engine.pool, range(1, self.node.num_blocks)
        if pool.num_free() != len(usable):
            held = [block for block in usable if not pool.is_free(block)]
            self.report(
                f"Every request and transfer has ended, and the pool counts {pool.num_free()} of"
                f" {len(usable)} blocks free. Still held: {held}.",
                "leak" if pool.num_free() < len(usable) else "freed twice",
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
    """When the engine is idle the scheduler keeps nothing for ended requests, and nothing larger
    than its pool accounts for.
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
