"""Not an invariant: a log of the scheduler's decisions, for comparing two schedulers."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Launch, Ledger, Tenant
from pagedcheck.simulator.observer import Decision
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.protocols.engine import Engine
from pagedcheck.spec.protocols.transfers import Allocated, ConnectorCall


class DecisionLog(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.names: dict[int, object] = {NULL_BLOCK: "null"}
        self.loads: list[Tenant] = []

    def on_connector_call(self, tenant: Tenant, call: ConnectorCall) -> None:
        if isinstance(call, Allocated) and call.external and tenant.loading:
            self.loads.append(tenant)

    def on_launch(self, launch: Launch) -> None:
        works = [job.work for job in launch.jobs]
        chunks = [(work.request, work.start, work.num_tokens, work.num_drafts) for work in works]
        chunks += [(tenant.name, tenant.hit, tenant.external, -1) for tenant in self.loads]
        grown = [
            (job.tenant, job.old_lengths) for job in launch.jobs if job.work.blocks is not None
        ]
        grown += [(tenant, [0] * len(tenant.tables)) for tenant in self.loads]
        self.loads = []

        entries = []
        for tenant, old_lengths in grown:
            for index, (group, table) in enumerate(
                zip(self.layout.groups, tenant.tables, strict=True)
            ):
                for entry in range(old_lengths[index], len(table)):
                    place = tenant.name, index, entry
                    entries.append((place, table[entry]))
                    if table[entry] != NULL_BLOCK and (entry + 1) * group.block_size > tenant.hit:
                        self.names[table[entry]] = place
        entries.sort()
        self.observer.decisions.append(
            Decision(
                self.layout.name,
                tuple(sorted(chunks)),
                tuple(sorted(launch.step.preempted)),
                tuple((place, self.names.get(block, "unseen")) for place, block in entries),
                tuple(block for _, block in entries),
            )
        )
