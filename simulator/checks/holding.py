"""The `holding` family: nobody keeps more than it needs."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Job, Launch
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK


class Holding(Check):
    def on_launch(self, launch: Launch) -> None:
        for job in launch.jobs:
            if job.work.blocks is not None:
                self._check_growth(job)

    def _check_growth(self, job: Job) -> None:
        layout, tenant = self.layout, job.tenant
        # A failed load leaves a request the blocks that were to receive it.
        if self.ledger.may_be_wound_back(tenant):
            return
        # Steps of a session's last turn that are still queued hold its window back.
        queued = (other for launch in self.ledger.queue for other in launch.jobs)
        if job.resumes_session and any(o.tenant is tenant and o.epoch != job.epoch for o in queued):
            return
        slots = rules.slots_for_step(tenant.end, 0, layout.lookahead.slots, layout.max_model_len)
        slots = max(slots, tenant.hit)  # A chunk may end inside the hit that it replays.
        for index, group in enumerate(layout.groups):
            table = job.tables[index]
            if len(table) == job.old_lengths[index]:
                continue
            if group.kind == "full":
                held, allowed = len(table), rules.blocks_for(slots, group.block_size)
            else:
                real = self.engine.pool.tables(tenant.name)[index]
                held, allowed = len(real) - real.count(NULL_BLOCK), layout.max_blocks_held(group)
                if group.follows_tokens:
                    # Released at the next allocation, and only up to what is settled.
                    first = group.first_block(
                        max(tenant.settled - 1 - layout.lookahead.provisional, 0)
                    )
                    allowed = rules.blocks_for(slots, group.block_size) - first
                    allowed -= len(group.gap(tenant.settled - 1, tenant.story.prompt_len))
                if held < len(real):
                    self.observer.saw("released window")
            if held > allowed:
                self.observer.report(
                    "holding.bounded",
                    group.kind,
                    f"Request {tenant.name!r} holds {held} {group.kind} blocks of"
                    f" {group.block_size} with {tenant.end} tokens scheduled, and needs at most"
                    f" {allowed}.",
                    table,
                )

    def on_idle(self) -> None:
        if (held_media := self.engine.held_media()) != 0:
            message = f"Every request has ended, and the encoder cache holds {held_media} slots."
            self.observer.report("holding.idle-is-empty", "encoder", message)
        pool, usable = self.engine.pool, range(1, self.layout.node.num_blocks)
        if pool.num_free() != len(usable):
            held = [block for block in usable if not pool.is_free(block)]
            self.observer.report(
                "holding.idle-is-empty",
                "leak" if pool.num_free() < len(usable) else "freed twice",
                f"Every request and transfer has ended, and the pool counts {pool.num_free()} of"
                f" {len(usable)} blocks free. Still held: {held}.",
                held,
            )
