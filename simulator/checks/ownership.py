"""The `ownership` family: who may have a block, and when it may be free."""

from collections import defaultdict
from collections.abc import Iterator

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Launch, Ledger, Tenant
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.protocols.engine import Engine
from pagedcheck.spec.protocols.transfers import Allocated, ConnectorCall, HandedOver, Store, Tables

Place = tuple[int, int]
"""A cache group and a table entry."""


class Ownership(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.is_free = engine.pool.is_free
        self.holders: defaultdict[int, dict[Tenant, Place]] = defaultdict(dict)
        self.loads_starting: list[Tenant] = []
        self.stores_seen = False
        # For each victim of this step, the blocks that its preemption ought to release.
        self.victims: list[tuple[Tenant, list[int]]] = []

    def on_connector_call(self, tenant: Tenant, call: ConnectorCall) -> None:
        if isinstance(call, Allocated) and call.external and tenant.loading:
            self.loads_starting.append(tenant)
        elif isinstance(call, HandedOver) and call.kept:
            tenant.sending = True
            if not tenant.loading:
                self._keep_only(tenant, call.tables)

    def _keep_only(self, tenant: Tenant, tables: Tables) -> None:
        """A send needs only what was handed over."""
        kept = {block for table in tables for block in table}
        for table in tenant.tables:
            for block in table:
                if block not in kept:
                    self.holders[block].pop(tenant, None)
        tenant.tables = [list(table) for table in tables]

    def on_launch(self, launch: Launch) -> None:
        # A request may hit what another writes in this step, and be listed before it.
        for job in sorted(launch.jobs, key=lambda job: job.tenant.hit):
            if job.work.blocks is not None:
                self._enter(job.tenant, job.old_lengths)
        for tenant in self.loads_starting:
            self._enter(tenant, [0] * len(tenant.tables))
            self._check_load_is_alone(tenant)
        self.loads_starting.clear()
        self.stores_seen |= any(isinstance(order, Store) for order in launch.step.transfers)
        if self.victims:
            self._check_victims()

    def _needs(self, tenant: Tenant, place: Place) -> bool:
        # By the scheduler's optimistic count. If it releases too early for a rollback or a queued
        # step, the read itself goes wrong and the `content` family says so.
        group, entry = self.layout.groups[place[0]], place[1]
        if entry < group.first_block(tenant.end):
            return False
        return entry not in group.gap(tenant.end, tenant.story.prompt_len)

    def _enter(self, tenant: Tenant, old_lengths: list[int]) -> None:
        for index, (group, table) in enumerate(zip(self.layout.groups, tenant.tables, strict=True)):
            for entry in range(old_lengths[index], len(table)):
                block, place = table[entry], (index, entry)
                if block == NULL_BLOCK:
                    if entry < group.first_block(tenant.end):
                        self.observer.saw("released window")
                    continue
                holders = self.holders[block]
                if holders and holders.get(tenant) != place:
                    is_hit = group.is_cached and entry * group.block_size < tenant.hit
                    self._check_sharing(tenant, block, place, is_hit)
                holders[tenant] = place
                if self.is_free(block):
                    self._fail_freed(tenant, block)

    def _check_sharing(self, tenant: Tenant, block: int, place: Place, is_hit: bool) -> None:
        holders = self.holders[block]
        for other, other_place in list(holders.items()):
            if not self._needs(other, other_place):
                del holders[other]
            elif other is tenant or other_place != place or not is_hit:
                use = _use(other)
                self.observer.fail(
                    "ownership.exclusive",
                    use,
                    f"Block {block} becomes entry {place[1]} of {tenant.name!r}, while it is entry"
                    f" {other_place[1]} of {other.name!r}, whose {use} still needs it.",
                    [block],
                )

    def _needed_blocks(self, tenant: Tenant) -> Iterator[int]:
        for group, table in zip(self.layout.groups, tenant.tables, strict=False):
            gap = group.gap(tenant.end, tenant.story.prompt_len)
            kept = table[: gap.start] + table[gap.stop :] if gap else table
            yield from filter(None, kept[group.first_block(tenant.end) :])

    def _fail_freed(self, tenant: Tenant, block: int) -> None:
        use = _use(tenant)
        message = f"Block {block} is back in the pool, while the {use} of {tenant.name!r} needs it."
        self.observer.fail("ownership.held", use, message, [block])

    def on_linger(self, tenant: Tenant) -> None:
        for block in self._needed_blocks(tenant):
            if self.is_free(block):
                self._fail_freed(tenant, block)

    def on_release(self, tenant: Tenant) -> None:
        for table in tenant.tables:
            for block in table:
                self.holders[block].pop(tenant, None)

    def on_retire(self, launch: Launch) -> None:
        # Whoever else lets go of a shared block, the requests that go on must still hold it.
        for job in launch.jobs:
            tenant = job.tenant
            goes_on = tenant.running and not self.ledger.may_be_wound_back(tenant)
            if goes_on and tenant.hit and job.epoch == tenant.epoch:
                self._check_last_hit_block(tenant)

    def _check_last_hit_block(self, tenant: Tenant) -> None:
        for index, group in enumerate(self.layout.groups):
            entry = (tenant.hit - 1) // group.block_size
            if self._needs(tenant, (index, entry)) and entry < len(tenant.tables[index]):
                block = tenant.tables[index][entry]
                if block != NULL_BLOCK and self.is_free(block):
                    self._fail_freed(tenant, block)

    def _check_load_is_alone(self, tenant: Tenant) -> None:
        filled = {
            block
            for group, table in zip(self.layout.groups, tenant.tables, strict=True)
            if not group.fixed_blocks
            for block in table[
                tenant.hit // group.block_size : rules.blocks_for(tenant.end, group.block_size)
            ]
        } - {NULL_BLOCK}
        for launch in self.ledger.queue:
            for use, blocks in self._touched_by(launch):
                if clash := sorted(filled.intersection(blocks)):
                    self.observer.fail(
                        "ownership.load-is-alone",
                        use,
                        f"The async load of {tenant.name!r} fills block {clash[0]}, which step"
                        f" {launch.number} still {use}. That step is queued, and nothing orders"
                        " the load after it.",
                        clash[:1],
                    )

    def _touched_by(self, launch: Launch) -> Iterator[tuple[str, list[int]]]:
        yield "zeroes", list(launch.step.zero)
        yield "writes", [checkpoint.block for checkpoint in launch.step.checkpoints or ()]
        yield "copies", [block for copy in launch.step.copies for block in copy]
        for job in launch.jobs:
            start, end = job.work.start, job.work.start + job.work.num_tokens
            for group, table in zip(self.layout.groups, job.tables, strict=True):
                first_written = start // group.block_size
                yield "writes", table[first_written : rules.blocks_for(end, group.block_size)]
                yield "reads", table[group.first_block(start) : first_written]

    def on_preempt(self, tenant: Tenant) -> None:
        # After a failed sync load, a preemption may be how the request starts over.
        if tenant.tokens_in_flight and not self.ledger.sync_load_failed:
            own = [block for block in self._needed_blocks(tenant) if len(self.holders[block]) == 1]
            self.victims.append((tenant, own))

    def _check_victims(self) -> None:
        victims, self.victims = self.victims, []
        # A store may pin a victim's blocks, and the scheduler can't know for how long.
        if self.stores_seen:
            return
        copied = {block for queued in self.ledger.queue for c in queued.step.copies for block in c}
        for tenant, own in victims:
            own = [block for block in own if block not in copied]
            if own and not any(self.is_free(block) or self.holders[block] for block in own):
                self.observer.report(
                    "progress.preemption-frees",
                    "",
                    f"Request {tenant.name!r} is preempted for memory, but its blocks {own} stay"
                    " out of the pool until its step in flight is retired. Its work is lost and"
                    " nobody gains a block.",
                    own,
                )


def _use(tenant: Tenant) -> str:
    return "load" if tenant.loading else "send" if tenant.sending else "table"
