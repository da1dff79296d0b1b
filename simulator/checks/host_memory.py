"""An idle scheduler's host memory does not grow with the requests that it has served."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.spec.layout import Layout

INVARIANT = "holding.host-memory"
_SMALL = 16
"""Room for tables of a fixed size, however small the pool is."""


class HostMemory(Check):
    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        return layout.config.audits_memory

    def on_idle(self) -> None:
        if self.observer.violations or self.engine.has_work():
            return
        self.observer.saw("memory audit")
        limit = self._limit()
        for container in self.engine.containers():
            opening = f"Every request and transfer has ended, and {container.path}"
            if container.requests:
                message = f"{opening} still has an entry for {min(container.requests)!r}."
                self.observer.report(INVARIANT, "ended request", message)
            elif container.size > limit:
                message = f"{opening} has {container.size} entries. The pool accounts for {limit}."
                self.observer.report(INVARIANT, "grown", message)

    def _limit(self) -> int:
        """An entry for each hash that the pools can hold, twice over for what is pruned lazily."""
        layout, connector = self.layout, self.layout.config.connector
        blocks = layout.node.num_blocks + (connector.store_blocks if connector else 0)
        hashes = blocks * (layout.scheduler_block_size // layout.hash_block_size)
        return 2 * hashes + layout.encoder_cache + layout.node.max_requests + _SMALL
