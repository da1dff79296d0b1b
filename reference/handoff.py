"""The reference's own P/D connector. The decode node pulls what the prefill node offers (A4)."""

from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.protocols.engine import Leg
from pagedcheck.spec.protocols.transfers import Connector, HostCopy, Offer, Pull, Tables, Transfer


class Handoff(Connector):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.transfers: list[Transfer] = []
        # For each request, the prompt tokens that cross from one node to the other.
        self.to_offer: dict[str, int] = {}
        self.to_pull: dict[str, int] = {}

    def begin(self, request: str, prompt_len: int, leg: Leg, ticket: object) -> None:
        if leg == "prefill":
            self.to_offer[request] = self.prefill_stop(prompt_len)
        elif leg == "decode":
            assert isinstance(ticket, int)
            self.to_pull[request] = ticket

    def prefill_stop(self, prompt_len: int) -> int:
        return rules.prefill_stop(prompt_len, self.layout.lookahead.depth, self.layout.recurrent)

    def lookup(self, request: str, known: int, local: int) -> tuple[int | None, bool]:
        # The decode node's lookup ends where the prefill node stopped (C8).
        tokens = max(self.to_pull.get(request, 0) - local, 0)
        return tokens, tokens > 0

    def allocated(self, request: str, tables: Tables, external: int) -> None:
        end = self.to_pull.pop(request, None)
        if end is not None:
            blocks = self._blocks_between(tables, end - external, end) if external else []
            self.transfers.append(Pull(request, blocks))

    def computed(self, request: str, tables: Tables, start: int, end: int) -> None:
        """Stage every block that a step writes, whether or not the step allocated it (C10)."""
        connector = self.layout.config.connector
        if connector and connector.host_buffer and request in self.to_offer:
            self.transfers.append(HostCopy(request, [list(table) for table in tables]))

    def finished(self, request: str, tables: Tables, completed: bool) -> bool:
        if self.to_pull.pop(request, None) is not None:
            self.transfers.append(Pull(request, []))
        end = self.to_offer.get(request)
        if not end or not completed:
            return False
        self.transfers.append(Offer(request, self._blocks_between(tables, 0, end)))
        return True

    def _blocks_between(self, tables: Tables, start: int, end: int) -> Tables:
        """The blocks from token `start` on. Of a recurrent group, the one state at `end`."""
        lists = []
        for group, table in zip(self.layout.groups, tables, strict=True):
            if group.kind == "mamba":
                lists.append([table[rules.state_index(end, group.block_size)]])
            else:
                tail = table[start // group.block_size :]
                lists.append([block for block in tail if block != NULL_BLOCK])
        return lists
