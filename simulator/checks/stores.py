"""A store saves every prompt block, also one whose hash arrives late or at finish (C11)."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Launch, Ledger, Tenant
from pagedcheck.spec import rules
from pagedcheck.spec.config import STORE_CONNECTORS
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Engine, Output
from pagedcheck.spec.protocols.transfers import Store


class Stores(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.size = self.layout.groups[0].block_size
        self.completed: list[Tenant] = []
        self.last_blocks: list[tuple[Tenant, int, int]] = []
        """Those that only a request's last output made ready, each with the token where it ends."""
        self.forgone: set[tuple[Tenant, int]] = set()
        """Those of them that the next step gave out again. A store need not hold it up."""
        self.num_stored = 0
        self.is_calm = True
        """A preemption or an abort may cancel a store, and others rely on it having been made."""

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        connector, kinds = layout.config.connector, [group.kind for group in layout.groups]
        if connector is None or connector.store_threshold > 1:
            return False
        return connector.kind in STORE_CONNECTORS and kinds == ["full"]

    def on_launch(self, launch: Launch) -> None:
        self.num_stored += sum(len(t.pairs) for t in launch.step.transfers if isinstance(t, Store))
        for tenant, block, end in self.last_blocks:
            tables = (other.tables[0] for other in self.ledger.tenants.values() if other.tables)
            if any(block in table for table in tables):
                self.forgone.add((tenant, end))
        self.last_blocks.clear()

    def on_output(self, tenant: Tenant, output: Output) -> None:
        # What a request loaded or hit was somebody else's to store.
        if output.finish == "done" and not (tenant.hit or tenant.external or tenant.session):
            self.completed.append(tenant)
            ready = rules.num_hashes(tenant.known, self.engine.traits.hash_lookahead, self.size)
            table = tenant.tables[0] if tenant.tables else []
            self.last_blocks += [
                (tenant, table[i], (i + 1) * self.size) for i in range(ready, len(table))
            ]

    def on_release(self, tenant: Tenant) -> None:
        self.is_calm &= tenant.emitted == tenant.story.num_outputs

    def on_idle(self) -> None:
        connector, traits = self.layout.config.connector, self.engine.traits
        assert connector is not None
        longest = self.layout.max_model_len // self.size
        ran_full = 0 < connector.store_blocks < self.num_stored + longest
        if ran_full or not self.is_calm or traits.drops_last_hit or self.ledger.store_was_reset:
            return
        for tenant in self.completed:
            story = tenant.story
            # The block that its last tokens fill may be left to a request that asks for it.
            stored = tenant.known - 1 - self.size if connector.stores_decodes else 0
            stored = max(story.prompt_len, stored - self.layout.node.num_drafts)
            end = rules.publishable(stored, tenant.known, traits.hash_lookahead, self.size)
            for tokens in range(self.size, end + 1, self.size):
                is_stored = story.stamps[tokens - 1] in self.ledger.stored_stamps
                if not is_stored and (tenant, tokens) not in self.forgone:
                    self.observer.report(
                        "reuse.stores-in-full",
                        "",
                        f"Request {tenant.name!r} ended with its first {tokens} tokens"
                        " computed and hashed, and the store had room. The block that ends there"
                        " was never stored.",
                        culprit="connector",
                    )
