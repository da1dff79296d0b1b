"""What a step says of itself. The real worker and engine loop act on it, and ours do not.

A flag that is set without need only costs time, so only a missing one is a fault.
"""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Job, Launch, Ledger, Tenant
from pagedcheck.spec.protocols.engine import Engine, Notes
from pagedcheck.spec.protocols.transfers import Allocated, ConnectorCall, HandedOver


class StepNotes(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.sync_load: Tenant | None = None
        self.transferring: list[Tenant] = []

    def on_connector_call(self, tenant: Tenant, call: ConnectorCall) -> None:
        if tenant.loading or (isinstance(call, HandedOver) and call.kept):
            self.transferring.append(tenant)
        elif isinstance(call, Allocated) and call.external:
            self.sync_load = tenant

    def on_launch(self, launch: Launch) -> None:
        if (notes := launch.step.notes) is None:
            return
        total = 0
        for job in launch.jobs:
            total += job.work.num_tokens
            if job.work.tokens is None:
                self._check_progress(job)
        if notes.total_tokens != total:
            self._report("total", f"has {total} tokens, and says {notes.total_tokens}.")
        if self.sync_load or self.transferring:
            self._check_transfers(notes)
        if launch.step.masked is not None and self.layout.node.async_steps:
            for job in launch.jobs:
                if job.story.arrive.grammar:
                    self._check_mask(job, notes)

    def _check_progress(self, job: Job) -> None:
        work, tenant = job.work, job.tenant
        most = tenant.emitted + tenant.tokens_in_flight - work.num_tokens
        is_off = work.num_outputs is not None and not tenant.emitted <= work.num_outputs <= most
        if is_off and not self.ledger.may_be_wound_back(tenant):
            what = f"gives {work.request!r} {work.num_outputs} output tokens"
            self._report("outputs", f"{what}. It has {tenant.emitted}, or {most} at most.")
        if work.relayed is not None:
            end = min(work.start + work.num_tokens - work.num_drafts, tenant.known)
            if list(work.relayed) != (due := job.story.tokens[work.start : end]):
                what = f"relays {list(work.relayed)} for {work.request!r}"
                self._report("relayed tokens", f"{what}, whose input is {due}.")

    def _check_transfers(self, notes: Notes) -> None:
        if self.sync_load and notes.loads_first is False:
            what = f"loads KV for {self.sync_load.name!r} that its forward pass reads"
            self._report("sync load", f"{what}, and lets the worker start the load after that.")
        self.sync_load = None
        self.transferring = [t for t in self.transferring if t.loading or t.sending]
        if self.transferring and notes.polls_transfers is False:
            what = f"says that no transfer is under way, and that of {self.transferring[0].name!r}"
            self._report("polling", f"{what} is.")

    def _check_mask(self, job: Job, notes: Notes) -> None:
        work = job.work
        if self.ledger.may_be_wound_back(job.tenant):
            return
        if work.start >= job.tenant.known and notes.mask_waits is False:
            self._report("mask", f"masks {work.request!r} before its grammar has the last token.")
        if work.num_drafts and notes.mask_needs_drafts is False:
            self._report("mask", f"masks {work.request!r} before its grammar has seen the drafts.")

    def _report(self, signature: str, message: str) -> None:
        self.observer.report("step.describes-itself", signature, f"The step {message}")
