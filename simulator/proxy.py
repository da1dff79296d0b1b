"""The P/D proxy: it sends a request to the prefill node, and then on to the decode node."""

from pagedcheck.simulator.node import Node
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.observations.worker import Pulled
from pagedcheck.spec.protocols.engine import Output
from pagedcheck.spec.protocols.worker import Pending
from pagedcheck.spec.scenario import Arrive


class Proxy:
    def __init__(self, prefill: Node, decode: Node) -> None:
        self.prefill, self.decode = prefill, decode
        self.arrivals: dict[str, Arrive] = {}
        self.aborted: set[str] = set()
        """The client went away before the decode node had the request."""
        prefill.host.proxy = decode.host.proxy = self
        prefill.on_finish = self._forward
        decode.worker.connect(prefill.worker)

    def arrive(self, arrive: Arrive) -> None:
        self.arrivals[arrive.request] = arrive
        self.prefill.add(arrive, "prefill")

    def node_to_abort_on(self, request: str) -> Node:
        """An abort that reaches the prefill node also stops the proxy."""
        if request in self.arrivals and request not in self.decode.ledger.requests:
            self.aborted.add(request)
            return self.prefill
        return self.decode

    def is_abandoned(self, request: str) -> bool:
        record = self.decode.ledger.requests.get(request)
        return request in self.aborted or bool(record and record.finished and not record.loading)

    def _forward(self, output: Output) -> None:
        def land() -> None:
            if output.request not in self.aborted:
                self.decode.add(self.arrivals[output.request], "decode", output.ticket)

        self.decode.host.send(Pending(f"proxy forwards {output.request!r}", land))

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
