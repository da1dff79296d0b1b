"""The simulated connector: it makes each choice that the connector contract leaves open (D4).

Its external cache is an oracle that has the true KV of a request's first `external_tokens`.
"""

from pagedcheck.spec import rules
from pagedcheck.spec.config import ConnectorConfig
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.transfers import Connector, Fetch, Send, Tables, Transfer
from pagedcheck.spec.scenario import Arrive


class SimulatedConnector(Connector):
    def __init__(self, layout: Layout, config: ConnectorConfig) -> None:
        self.layout = layout
        self.config = config
        self.available: dict[str, int] = {}
        self.persistent: set[str] = set()
        """The others are offered their tokens once."""
        self.deferrals: dict[str, int] = {}
        self.local_hits: dict[str, int] = {}
        self.transfers: list[Transfer] = []

    def expect(self, arrive: Arrive) -> None:
        if self.config.role != "kv_producer" or self.config.loads_as_producer:
            self.available[arrive.request] = arrive.external_tokens
            self.deferrals[arrive.request] = arrive.deferred_lookups
        if arrive.external_persists:
            self.persistent.add(arrive.request)

    def lookup(self, request: str, known: int, local: int) -> tuple[int | None, bool]:
        if self.deferrals.get(request):
            self.deferrals[request] -= 1
            return None, False
        self.local_hits[request] = local
        tokens, size = self.available.get(request, 0), self.layout.scheduler_block_size
        if self.config.rounding == "up":
            tokens = rules.blocks_for(tokens, size) * size
        # Blocks may round up, tokens may not (D3). A state can't give its last token back.
        is_async = not self.config.sync_loads
        tokens = min(tokens, rules.max_claim(known, 0, is_async and not self.layout.recurrent))
        if self.config.rounding == "down":
            tokens = rules.round_down(tokens, size)
        external = max(tokens - local, 0)
        return external, is_async and external > 0

    def allocated(self, request: str, tables: Tables, external: int) -> None:
        if external:
            if request not in self.persistent:
                del self.available[request]
            start = self.local_hits[request]
            sync = self.config.sync_loads
            self.transfers.append(Fetch(request, tables, start, start + external, sync))

    def finished(self, request: str, tables: Tables, completed: bool) -> bool:
        wanted = {"never": False, "finished": completed, "always": True}[self.config.delay_sends]
        if not wanted or self.config.role == "kv_consumer" or not any(tables):
            return False
        self.transfers.append(Send(request, tables))
        return True
