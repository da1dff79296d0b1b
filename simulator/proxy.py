"""The P/D proxy: it sends a request to the prefill node, and then on to the decode node."""

from pagedcheck.simulator.node import Node
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.observations.ledger import RequestRecord
from pagedcheck.spec.observations.worker import Pulled
from pagedcheck.spec.protocols.engine import Output
from pagedcheck.spec.protocols.worker import Pending
from pagedcheck.spec.scenario import Arrive


class Proxy:
    def __init__(self, prefill: Node, decode: Node) -> None:
        assert decode.layout.config.connector is not None
        self.decode, self.connector = decode, decode.layout.config.connector
        self.arrivals: dict[str, Arrive] = {}
        self.aborted: set[str] = set()
        """The client went away before the decode node had the request."""
        self.conversations: list[Output] = []
        """The ends of turns whose KV the decode node keeps for the prefill node to read."""
        if self.connector.bidirectional:
            decode.on_finish = self.conversations.append
        self._connect(prefill)

    def _connect(self, prefill: Node) -> None:
        self.prefill = prefill
        prefill.host.proxy = self.decode.host.proxy = self
        prefill.on_finish = self._on_prefilled
        self.decode.worker.connect(prefill.worker)

    def replace_prefill(self, prefill: Node) -> None:
        """The old one has died, and with it the requests that it had not answered."""
        for request in self.prefill.ledger.requests.values():
            if not request.finished:
                self._give_up(request.name)
        self._connect(prefill)

    def arrive(self, arrive: Arrive) -> None:
        self.arrivals[arrive.request] = arrive
        self.prefill.add(arrive, "prefill", self._last_turn_of(arrive))
        if self.connector.concurrent_proxy:
            self._forward(arrive.request, None)

    def _last_turn_of(self, arrive: Arrive) -> object:
        """The ticket of a turn that this request goes on from."""
        stamps: list[int] = []
        for output in self.conversations:
            self.decode.ledger.oracle.stamp(arrive, arrive.prompt, stamps)
            last = self.decode.ledger.requests[output.request]
            said = last.sequence.stamps[: last.known]
            if output.ticket and len(stamps) > len(said) and stamps[: len(said)] == said:
                self.conversations.remove(output)
                self.decode.log.saw("load of an earlier turn")
                return output.ticket
        return None

    def node_to_abort_on(self, request: str) -> Node:
        """An abort that reaches the prefill node also stops the proxy."""
        if request in self.arrivals and request not in self.decode.ledger.requests:
            self.aborted.add(request)
            return self.prefill
        if request in self.arrivals and self.connector.concurrent_proxy:
            self._abort_on(self.prefill, request)
        return self.decode

    def _abort_on(self, node: Node, request: str) -> None:
        def abort() -> None:
            if node is self.prefill:
                self.decode.ledger.requests[request].source_is_lost = True
            node.abort(request)

        node.host.send(Pending(f"proxy aborts {request!r}", abort))

    def _give_up(self, request: str) -> None:
        self.aborted.add(request)
        if record := self.decode.ledger.requests.get(request):
            record.source_is_lost = True
            self._abort_on(self.decode, request)

    def note_wait(self, seconds: int) -> None:
        for name, request in self.prefill.ledger.requests.items():
            theirs = self.decode.ledger.requests.get(name)
            is_wanted = theirs is not None and (theirs.loading or not theirs.finished)
            goes_on = request.sending and not is_wanted
            request.unwanted_seconds = request.unwanted_seconds + seconds if goes_on else 0

    def loads_that_are_ready(self) -> list[RequestRecord]:
        """The decode node's requests that wait for KV which the prefill node has on offer."""
        offered = {name for name, each in self.prefill.ledger.requests.items() if each.sending}
        return [r for r in self.decode.ledger.requests.values() if r.loading and r.name in offered]

    def is_abandoned(self, request: str) -> bool:
        record = self.decode.ledger.requests.get(request)
        return request in self.aborted or bool(record and record.finished and not record.loading)

    def _on_prefilled(self, output: Output) -> None:
        if output.finish != "done":
            self._give_up(output.request)
        elif not self.connector.concurrent_proxy:
            self._forward(output.request, output.ticket)

    def _forward(self, request: str, ticket: object) -> None:
        def land() -> None:
            if request not in self.aborted:
                self.decode.add(self.arrivals[request], "decode", ticket)
                # It may renew the lease and end, all between two waits.
                if record := self.prefill.ledger.requests.get(request):
                    record.unwanted_seconds = 0

        self.decode.host.send(Pending(f"proxy forwards {request!r}", land))

    def note_pull(self, pull: Pulled) -> None:
        log, nodes = self.decode.log, (self.prefill, self.decode)
        sender, receiver = (node.ledger.requests[pull.request] for node in nodes)
        before = log.num_reports
        self.decode.tell("on_pull", sender, receiver, pull)
        if log.num_reports == before:
            self.prefill.tell("on_send", sender, pull.source)
        # Put the right KV there after a fault, so that the episode can go on and find others. And a
        # prefill node without the drafter has no draft KV to send, by the operator's choice.
        layout, is_faulty = self.decode.layout, log.num_reports > before
        if is_faulty or (layout.lookahead.has_kv and not self.prefill.layout.lookahead.has_kv):
            pulled = [
                [block if block in pull.blocks[index] else NULL_BLOCK for block in table]
                * (is_faulty or index == layout.draft_group)
                for index, table in enumerate(receiver.tables)
            ]
            self.decode.worker.load(pull.request, pulled, 0, receiver.end)
