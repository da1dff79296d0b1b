"""The limits that an operator sets. How a scheduler uses the room below them is its own choice."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Job, Launch, Ledger, Tenant
from pagedcheck.spec.engine import Engine
from pagedcheck.spec.transfers import Allocated, ConnectorCall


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
