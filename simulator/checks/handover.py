"""What passes between a scheduler and its connector (A1, A2, D3)."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Tenant
from pagedcheck.spec import rules
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.transfers import Allocated, Claimed, ConnectorCall, HandedOver

INVARIANT = "transfer.clipped-covers-computed"


class Handover(Check):
    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        return layout.config.connector is not None

    def on_connector_call(self, tenant: Tenant, call: ConnectorCall) -> None:
        if isinstance(call, Claimed):
            self._check_claim(tenant, call)
        elif isinstance(call, HandedOver):
            self._check_finish(tenant, call)
        elif call.external and tenant.loading:
            self._check_load(tenant, call)

    def _check_claim(self, tenant: Tenant, claim: Claimed) -> None:
        if claim.tokens is None:
            self.observer.saw("deferred lookup")
            return
        limit = max(rules.max_claim(tenant.known, claim.local, claim.is_async), 0)
        if not 0 <= claim.tokens <= limit:
            self.observer.fail(
                "connector.claim-fits",
                "async" if claim.is_async else "sync",
                f"Request {tenant.name!r} has {tenant.known} tokens and a local hit of"
                f" {claim.local}. The connector claims {claim.tokens} more, and only {limit} fit.",
                culprit="connector",
            )

    def _check_load(self, tenant: Tenant, call: Allocated) -> None:
        for group, table in zip(self.layout.groups, call.tables, strict=True):
            expected = rules.blocks_for_load(tenant.hit, call.external, group.block_size)
            if group.follows_tokens and len(table) != expected:
                self.observer.report(
                    INVARIANT,
                    "too many to load into" if len(table) > expected else "too few to load into",
                    f"The async load of {tenant.name!r} ends at token {tenant.end}, which takes"
                    f" {expected} blocks of {group.block_size}. The connector is given"
                    f" {len(table)}: {list(table)}. No forward pass runs during a load, so the"
                    " drafter needs no slots yet.",
                    table[expected:],
                )

    def _check_finish(self, tenant: Tenant, call: HandedOver) -> None:
        if self.ledger.may_be_wound_back(tenant):
            return
        # Steps in flight may count as computed or not.
        low = min(tenant.settled, tenant.known - 1)
        high = tenant.settled + tenant.tokens_in_flight
        for index, (group, table) in enumerate(zip(self.layout.groups, call.tables, strict=True)):
            if group.follows_tokens:
                fewest, most = (rules.blocks_for(n, group.block_size) for n in (low, high))
                reason = f"{low} computed tokens in blocks of {group.block_size}, which takes"
            else:
                fewest = most = len(tenant.tables[index]) if tenant.tables else 0
                reason = f"a {group.kind} table, which is never clipped, of"
            # Spare ids matter only to a connector that goes on to use the list.
            if len(table) < fewest or (len(table) > most and call.kept):
                self.observer.report(
                    INVARIANT,
                    "too many at finish" if len(table) > most else "too few at finish",
                    f"Request {tenant.name!r} ends with {reason} {fewest} blocks. The connector"
                    f" is handed {len(table)}: {list(table)}.",
                    table[most:],
                )
