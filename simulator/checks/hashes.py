"""The `hash` family (C1, C2)."""

from collections.abc import Hashable

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Launch, Ledger, Tenant
from pagedcheck.spec import rules
from pagedcheck.spec.engine import Engine
from pagedcheck.spec.layout import Layout


class Hashes(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.size = engine.traits.hash_block_size
        # An engine that claims no lookahead must protect draft KV some other way, and the
        # `content` family judges whether it does.
        self.depth = engine.traits.hash_lookahead
        self.num_checked: dict[Tenant, int] = {}
        self.content_of: dict[Hashable, int] = {}
        self.hash_of: dict[int, Hashable] = {}

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        return layout.node.prefix_cache or layout.config.connector is not None

    def on_retire(self, launch: Launch) -> None:
        for job in launch.jobs:
            tenant = job.tenant
            hashes, checked = self.engine.hashes(tenant.name), self.num_checked.get(tenant, 0)
            if len(hashes) > checked:
                self.num_checked[tenant] = len(hashes)
                self._check_count(tenant, len(hashes))
                for index in range(checked, len(hashes)):
                    self._check_meaning(tenant, index, hashes[index])

    def _check_count(self, tenant: Tenant, count: int) -> None:
        allowed = rules.num_hashes(tenant.known, self.depth, self.size)
        if count > allowed:
            self.observer.fail(
                "hash.lookahead-known",
                "",
                f"Request {tenant.name!r} has {tenant.known} tokens and {count} hashes. A hash"
                f" covers {self.size} tokens and the next {self.depth}, so only {allowed} can be"
                " known.",
            )

    def _check_meaning(self, tenant: Tenant, index: int, block_hash: Hashable) -> None:
        content = tenant.story.stamps[(index + 1) * self.size + self.depth - 1]
        other = self.content_of.setdefault(block_hash, content)
        describe = self.observer.stamps.describe
        if other != content:
            self.observer.fail(
                "hash.equal-means-equal",
                "collision",
                f"Hash {index} of {tenant.name!r} stands for {describe(content)}. The same hash"
                f" also stands for {describe(other)}.",
            )
        if self.hash_of.setdefault(content, block_hash) != block_hash:
            message = f"Two requests give different hashes to the {describe(content)}."
            self.observer.fail("hash.equal-means-equal", "unstable", message)
