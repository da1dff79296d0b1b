"""The reference's own P/D connector. The decode node pulls what the prefill node offers (A4)."""

from typing import NamedTuple

from msgspec.structs import replace

from pagedcheck.reference.request import Request
from pagedcheck.spec import rules
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.transfers import Connector, HostCopy, Offer, Pull, Tables, Transfer


class Ticket(NamedTuple):
    tokens: int
    """Those of the prompt that cross from one node to the other."""
    resume_at: int
    """Where the decode node goes on. It needs the window of that position."""


class Handoff(Connector):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.transfers: list[Transfer] = []
        self.to_offer: dict[str, Ticket] = {}
        self.to_pull: dict[str, Ticket] = {}
        self.kind = layout.config.connector and layout.config.connector.kind
        self.brings_state = layout.recurrent and (self.kind, layout.role) != ("mooncake", "kv_both")
        """A load brings the recurrent state too. vLLM's Mooncake says so only on a consumer."""

    def begin(self, request: Request, ticket: object) -> None:
        if request.leg == "prefill":
            stop = self.prefill_stop(request.prompt_len)
            resume_at = rules.computed_after_load(stop, request.prompt_len)
            self.to_offer[request.name] = Ticket(stop, resume_at)
            if 0 < stop < request.prompt_len:
                self._cut(request, stop)
        elif request.leg == "decode":
            assert isinstance(ticket, Ticket)
            self.to_pull[request.name] = ticket

    def _cut(self, request: Request, stop: int) -> None:
        if self.layout.lookahead.depth and self.layout.config.main.num_drafts:
            # vLLM drops the rest of the prompt here too, and its drafter then reads a guess.
            request.stop_prefill_at = stop
        else:
            request.tokens = request.tokens[:stop]
            request.arrive = replace(request.arrive, prompt=request.arrive.prompt[:stop])

    def prefill_stop(self, prompt_len: int) -> int:
        layout, ahead = self.layout, self.layout.lookahead
        if layout.config.main.num_drafts:
            return rules.prefill_stop(prompt_len, ahead.depth, layout.recurrent)
        # The decode node reads no draft KV, so vLLM's shorter cut will do.
        if 0 < ahead.provisional < prompt_len:
            return prompt_len - ahead.provisional
        return rules.prefill_stop(prompt_len, 0, layout.recurrent)

    def lookup(self, request: str, known: int, local: int) -> tuple[int | None, bool]:
        if request not in self.to_pull:
            return 0, False
        # The decode node's lookup ends where the prefill node stopped (C8).
        return max(self.to_pull[request].tokens - local, 0), True

    def allocated(self, request: str, tables: Tables, external: int) -> None:
        if self.kind == "nixl-push" and not external:
            return  # The prefill node hears only at the request's end that nothing is wanted.
        if (ticket := self.to_pull.pop(request, None)) is not None:
            blocks = self._blocks_from(ticket.tokens - external, tables, ticket) if external else []
            self.transfers.append(Pull(request, blocks))

    def computed(self, request: str, tables: Tables, start: int, end: int) -> None:
        """Stage every block that a step writes, whether or not the step allocated it (C10)."""
        connector = self.layout.config.connector
        if connector and connector.host_buffer and request in self.to_offer:
            self.transfers.append(HostCopy(request, [table[:] for table in tables]))

    def finished(self, request: str, tables: Tables, completed: bool) -> bool:
        if self.to_pull.pop(request, None) is not None:
            self.transfers.append(Pull(request, []))
        ticket = self.to_offer.get(request)
        if ticket is None or not (completed and ticket.tokens):
            return False
        self.transfers.append(Offer(request, self._blocks_from(0, tables, ticket)))
        return True

    def _blocks_from(self, start: int, tables: Tables, ticket: Ticket) -> Tables:
        """Those that the decode node needs from token `start` on. Of a recurrent group, one."""
        lists = []
        for group, table in zip(self.layout.groups, tables, strict=True):
            if group.kind == "mamba":
                lists.append(table[rules.state_index(ticket.tokens, group.block_size) :][:1])
            else:
                first = rules.table_index(start, group.block_size)
                lists.append(table[max(first, group.first_block(ticket.resume_at)) :])
        return lists
