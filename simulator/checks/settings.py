"""The limits that an operator sets. How a scheduler uses the room below them is its own choice."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Job, Launch, Ledger, Tenant
from pagedcheck.spec import rules
from pagedcheck.spec.protocols.engine import Engine
from pagedcheck.spec.protocols.transfers import Allocated, ConnectorCall, Load


class Settings(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.new_loads: list[Tenant] = []
        """Those that the step being scheduled has started."""
        self.sync_loads: set[Tenant] = set()

    def on_connector_call(self, tenant: Tenant, call: ConnectorCall) -> None:
        if isinstance(call, Allocated) and call.external:
            (self.new_loads.append if tenant.loading else self.sync_loads.add)(tenant)

    def on_launch(self, launch: Launch) -> None:
        for job in launch.jobs:
            if job.work.tokens is not None:
                self._check_admission(job)
        node = self.layout.node
        if launch.jobs and (node.watermark or node.admit_whole_prompt) and not self.new_loads:
            self._check_room(launch)
        if alignment := self.layout.config.chunk_alignment:
            self._check_alignment(launch, alignment)
        if self.sync_loads:
            self._check_sync_loads(launch)
        self.sync_loads.clear()
        if launch.jobs and self.ledger.holds == "everything":
            self._report("pause", f"Request {launch.jobs[0].work.request!r} runs during a pause.")
        if self.new_loads:
            self._check_loads()
            self.new_loads = []
        if launch.jobs and (drafts := launch.step.max_drafts) is not None:
            *_, due = self.layout.drafts_by_batch_size[len(launch.jobs) - 1]
            if drafts != due:
                what = f"A batch of {len(launch.jobs)} is to make {drafts} drafts"
                self._report("drafts", f"{what}, and the table says {due}.")

    def _check_admission(self, job: Job) -> None:
        node, tenant, work = self.layout.node, job.tenant, job.work
        if node.max_active_requests:
            active = sum(other.running for other in self.ledger.tenants.values())
            self._check_limit("active requests", active, node.max_active_requests)
        # A prefill node may leave a prompt's last tokens to the decode node.
        is_cut = work.start + work.num_tokens < tenant.known and tenant.leg != "prefill"
        # An encoder-only node has no KV to chunk, and goes through its media as they fit.
        if is_cut and not (node.chunked_prefill or self.layout.config.encoder_only):
            what = f"Request {tenant.name!r} runs {work.num_tokens} tokens from {work.start}"
            self._report("chunk", f"{what} of {tenant.known}, and chunked prefill is off.")
        # A pause lets those go on that already hold blocks.
        was_loaded = tenant.external and tenant not in self.sync_loads
        had_blocks = was_loaded or tenant.load_failed or job.resumes_session
        if self.ledger.holds == "admissions" and not had_blocks:
            self._report("pause", f"Request {tenant.name!r} is admitted during a pause.")

    def _check_room(self, launch: Launch) -> None:
        """Whichever admission came last, it was to leave this much free."""
        admitted = [job for job in launch.jobs if job.work.tokens is not None]
        tenants = [job.tenant for job in admitted]
        if not admitted or any(t.external or t.load_failed or t.has_earlier_turn for t in tenants):
            return  # It had its blocks already.
        if self.layout.config.is_tiered:
            return  # Its pages come and go between the tiers.
        node, groups, free = self.layout.node, self.layout.groups, self.engine.pool.num_free()
        floor = node.watermark * node.num_blocks // 100 - 1  # vLLM rounds a float down.
        if len(launch.jobs) > 1 and free < floor:
            what = f"An admission leaves {free} of {node.num_blocks} blocks free"
            self._report("watermark", f"{what}, and the watermark is {node.watermark}%.")
        if node.admit_whole_prompt and len(groups) == 1 and groups[0].kind == "full":
            size = groups[0].block_size
            due = min(rules.blocks_for(t.known, size) - len(t.tables[0]) for t in tenants)
            if free < due:
                what = f"An admitted prompt needs {due} more blocks, and {free} are free"
                self._report("whole prompt", f"{what}. Only one that fits whole may be admitted.")

    def _check_alignment(self, launch: Launch, alignment: int) -> None:
        for job in launch.jobs:
            end = job.work.start + job.work.num_tokens
            if end < job.story.prompt_len and end % alignment:
                what = f"A chunk of {job.work.request!r} ends after {end} tokens"
                self._report(
                    "alignment", f"{what}, and its kernels need a multiple of {alignment}."
                )

    def _check_sync_loads(self, launch: Launch) -> None:
        connector = self.layout.config.connector
        if connector is not None and connector.sync_load_blocks and len(self.layout.groups) == 1:
            loads = (t for t in launch.step.transfers if isinstance(t, Load) and t.sync)
            blocks = sum(len(load.pairs) for load in loads)
            self._check_limit("blocks loaded within it", blocks, connector.sync_load_blocks)

    def _check_loads(self) -> None:
        node = self.layout.node
        self._check_limit("loads started", len(self.new_loads), node.max_loads_per_step)
        if node.max_loads:
            loading = sum(tenant.loading for tenant in self.ledger.tenants.values())
            self._check_limit("loads in flight", loading, node.max_loads)
        fresh = [tenant.name for tenant in self.new_loads if not tenant.load_failed]
        if fresh and self.ledger.holds in ("admissions", "everything"):
            self._report("pause", f"Request {fresh[0]!r} starts a load during a pause.")

    def _check_limit(self, name: str, count: int, limit: int) -> None:
        if 0 < limit < count:
            self._report(name, f"The step makes it {count} {name}, and the limit is {limit}.")

    def _report(self, signature: str, message: str) -> None:
        self.observer.report("step.within-settings", signature, message)
