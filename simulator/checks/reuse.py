"""The `reuse` family: a cache that never hits is safe, and wrong (C3, C4, C6).

We promise a hit only on blocks that we saw filled and have not seen handed out since, so no
eviction policy can make this check fail.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Job, Launch, Ledger, Tenant
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.protocols.engine import Engine
from pagedcheck.spec.protocols.transfers import Allocated, ConnectorCall

RETAINED_POINTS = 8
"""Each point's promise lists all the blocks before it, so only the first few are followed."""


@dataclass
class _Promise:
    content: int
    """The stamp of a prefix and its lookahead."""
    stands: bool = True
    shortest: int = 0
    """A draft window is kept only as far back as a prompt of this length or more reads."""


def retained_points(layout: Layout) -> range:
    """The first lengths at which the retention setting keeps what a request needs to resume."""
    interval = layout.node.retention_interval
    if interval == 0 or layout.config.has_group("draft-window"):
        return range(0)
    spacing = math.lcm(interval or 1, layout.scheduler_block_size)
    return range(spacing, RETAINED_POINTS * spacing + 1, spacing)


class Reuse(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.depth = engine.traits.hash_lookahead
        self.alignment = self.layout.hit_alignment
        # Windows and states are cached sparsely, so only certain points of a prompt are promised.
        self.is_dense = [group.kind for group in self.layout.groups] == ["full"]
        self.retained = retained_points(self.layout)
        self.promises: dict[int, _Promise] = {}
        self.pledges: dict[tuple[Tenant, int], list[_Promise]] = {}
        """Promises that take effect when a step is retired."""
        self.resting_on: dict[int, list[_Promise]] = {}
        self.promised_up_to: dict[tuple[Tenant, int], int] = {}

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        # We do not see when a host tier gives its blocks out again.
        return layout.node.prefix_cache and not layout.config.is_tiered

    def on_reset(self) -> None:
        self.promises.clear()

    def on_preempt(self, tenant: Tenant) -> None:
        # The victim may have been given blocks in this very pass, which no step shows.
        self.promises.clear()
        self.pledges.clear()

    def on_connector_call(self, tenant: Tenant, call: ConnectorCall) -> None:
        if isinstance(call, Allocated) and call.external and tenant.loading:
            self._note_reassigned(tenant, [0] * len(tenant.tables))

    def on_launch(self, launch: Launch) -> None:
        for job in launch.jobs:
            if job.work.blocks is not None:
                self._note_reassigned(job.tenant, job.old_lengths)
            if job.resumes_session and self.layout.partial_hits:
                # A block keeps a partial hash for its prompt's end, and that end has moved on.
                for block in job.tables[self.layout.draft_group]:
                    self._void(block)
        for source, target in launch.step.copies:
            self._void(target)
            # A copy may take a cached state along with it.
            self.resting_on[target] = list(self.resting_on.get(source, ()))
        for checkpoint in launch.step.checkpoints or ():
            self._void(checkpoint.block)
        for job in launch.jobs:
            if job.work.tokens is not None and self._is_plain(job.tenant):
                self._check_hit(job)
            if not self.is_dense and not self.engine.traits.drops_last_hit:
                pledges = [self._pledge(launch, job, n) for n in self._resume_points(job)]
                self.pledges[job.tenant, launch.number] = pledges

    def _is_plain(self, tenant: Tenant) -> bool:
        """Loads skip checkpoints, failures evict, connectors cut a prefill node's prompts, and a
        session's later turns go on from its own blocks.
        """
        failed, session = self.ledger.may_be_wound_back(tenant), tenant.session
        has_spoken = session is not None and (session.is_listening or session.num_resumed > 0)
        return not (tenant.external or failed or tenant.leg == "prefill" or has_spoken)

    def _note_reassigned(self, tenant: Tenant, old_lengths: list[int]) -> None:
        for group, table, old in zip(self.layout.groups, tenant.tables, old_lengths, strict=True):
            hit = tenant.hit // group.block_size if group.is_cached else 0
            for block in table[max(old, hit) :]:
                self._void(block)

    def _void(self, block: int) -> None:
        for promise in self.resting_on.pop(block, ()):
            self.observer.saw("eviction")
            promise.stands = False

    def _is_promised(self, tenant: Tenant, tokens: int) -> bool:
        promise = self.promises.get(tenant.story.stamps[tokens + self.depth - 1])
        return promise is not None and promise.stands and tenant.known >= promise.shortest

    def _check_hit(self, job: Job) -> None:
        tenant, step = job.tenant, self.alignment
        # Kernels that need aligned chunks would take a last chunk of one token for a decode.
        usable = tenant.known - bool(self.layout.config.chunk_alignment)
        limit = rules.reusable_prefix(usable, self.depth, step)
        if prefix_len := tenant.story.arrive.prefix_len:  # What follows it is not to be reused.
            limit = min(limit, rules.round_down(prefix_len, step))
        if self.is_dense:
            due = 0
            while due < limit and self._is_promised(tenant, due + step):
                due += step
            due -= step if self.engine.traits.drops_last_hit else 0
        else:
            due = next((n for n in range(limit, 0, -step) if self._is_promised(tenant, n)), 0)
        # A hit that would be replayed whole saves nothing.
        if tenant.story.arrive.skips_cache or due <= self.layout.replayed_window:
            return
        self.observer.saw("promised hit")
        if tenant.hit < due:
            self.observer.report(
                "reuse.hits-in-full",
                "prefix" if self.is_dense else "checkpoint",
                f"Request {tenant.name!r} hits {tenant.hit} of its {tenant.known} tokens. An"
                f" earlier request computed the first {due} with the same lookahead, and none of"
                " those blocks has been reused since.",
            )

    def on_retire(self, launch: Launch) -> None:
        for job in launch.jobs:
            tenant = job.tenant
            pledges = self.pledges.pop((tenant, launch.number), ())
            aborted = tenant.finished and tenant.emitted < tenant.story.num_outputs
            if aborted or job.epoch != tenant.epoch or not self._is_plain(tenant):
                continue
            if self.is_dense:
                self._promise_blocks(tenant)
            for pledge in pledges:
                self.promises[pledge.content] = pledge

    def _promise_blocks(self, tenant: Tenant) -> None:
        size, key = self.alignment, (tenant, tenant.epoch)
        computed = min(tenant.settled, tenant.known - 1)
        end = rules.publishable(computed, tenant.known, self.depth, size)
        for tokens in range(self.promised_up_to.get(key, 0) + size, end + 1, size):
            promise = self._rest_on(tenant, tokens, [tenant.tables[0][tokens // size - 1]])
            self.promises[promise.content] = promise
            self.promised_up_to[key] = tokens

    def _resume_points(self, job: Job) -> Collection[int]:
        """Those of its prompt that this step computes."""
        tenant, start = job.tenant, job.work.start
        # A resumed request has a longer prompt in effect, and a checkpoint of its own.
        if tenant.emitted:
            return ()
        last = rules.reusable_prefix(tenant.story.prompt_len, self.depth, self.alignment)
        if prefix_len := tenant.story.arrive.prefix_len:
            last = min(last, rules.round_down(prefix_len, self.alignment))
        # A state exists only where a chunk ends.
        retained = (p for p in self.retained if p == tenant.end or not self.layout.recurrent)
        return {p for p in (*retained, last) if start < p <= min(tenant.end, last)}

    def _pledge(self, launch: Launch, job: Job, tokens: int) -> _Promise:
        """Note the point's blocks now: by the time the step is retired they may be gone."""
        tenant = job.tenant
        blocks = [
            table[entry]
            for group, table in zip(self.layout.groups, tenant.tables, strict=True)
            for entry in group.entries_to_resume(tokens)
            if group.is_cached
        ]
        if self.layout.config.checkpoint_alignment:  # It may lie in any of the chunk's entries.
            first = job.work.start // self.layout.scheduler_block_size
            blocks += [block for table in tenant.tables for block in table[first:]]
            blocks += [c.block for c in launch.step.checkpoints or () if c.request == tenant.name]
        promise = self._rest_on(tenant, tokens, blocks)
        if self.layout.config.has_group("draft-window"):
            promise.shortest = tenant.story.prompt_len
        return promise

    def _rest_on(self, tenant: Tenant, tokens: int, blocks: list[int]) -> _Promise:
        promise = _Promise(tenant.story.stamps[tokens + self.depth - 1])
        for block in blocks:
            if block != NULL_BLOCK:
                self.resting_on.setdefault(block, []).append(promise)
        return promise
