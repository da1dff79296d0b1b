"""A node as its worker sees it. What the worker tells goes on to the ledger and the observers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pagedcheck.spec.observations import worker
from pagedcheck.spec.observations.ledger import Chunk
from pagedcheck.spec.protocols.worker import Pending
from pagedcheck.spec.scenario import LoadFailure

if TYPE_CHECKING:
    from pagedcheck.simulator.node import Node
    from pagedcheck.simulator.proxy import Proxy


class WorkerHost:
    proxy: "Proxy"
    """Set on the nodes of a P/D pair."""

    def __init__(self, node: "Node") -> None:
        self.node, self.ledger, self.saw = node, node.ledger, node.log.saw
        self.last_run: dict[str, Chunk] = {}
        """The chunks of the step that runs, or ran last."""

    def feed(self, feeds: Sequence[worker.Feed]) -> None:
        self.last_run = {}
        for chunk, feed in zip(self.ledger.queue[0].chunks, feeds, strict=True):
            self.last_run[chunk.work.request] = chunk
            for hook in self.node.hooks["on_feed"]:
                hook(chunk, feed)
            chunk.computed = feed.computed
            if feed.start < chunk.admission.start:  # It was wound back after a failed load.
                chunk.admission.start = feed.start

    def observe(self, seen: worker.WorkerObservation) -> None:
        tell, requests = self.node.tell, self.ledger.requests
        match seen:
            case worker.Read():
                tell("on_read", self.last_run[seen.request], seen)
            case worker.StateBytes():
                tell("on_state_bytes", self.last_run[seen.request], seen)
            case worker.Inputs():
                tell("on_inputs", self.last_run[seen.request], seen)
            case worker.Verified():
                tell("on_verified", self.last_run[seen.request], seen)
            case worker.Pooled():
                tell("on_pooled", self.last_run[seen.request], seen)
            case worker.Race():
                tell("on_race", seen)
            case worker.MissingPage():
                tell("on_missing_page", seen)
            case worker.FailedLoad():
                self.ledger.fail_load(seen)
            case worker.Sent():
                tell("on_send", requests[seen.request], seen)
            case worker.Pulled():
                self.proxy.note_pull(seen)
            case worker.Stored():
                if seen.request in requests:
                    requests[seen.request].stores_in_flight -= 1
                tell("on_store", seen)
            case worker.DummyRun():
                tell("on_warm_up", seen)

    def send(self, transfer: Pending) -> None:
        self.node.network.in_flight[transfer] = self.ledger.layout.name

    def land(self, transfer: Pending) -> None:
        self.node.network.land(transfer)

    def stored_kv(self, request: str) -> Sequence[int]:
        return self.ledger.requests[request].sequence.stamps

    def load_failure(self, request: str, sync: bool) -> LoadFailure:
        """The failure that the scenario asks for, in a form that this engine's contract has."""
        record = self.ledger.requests[request]
        failure, is_hybrid = record.sequence.arrive.load_failure, len(self.ledger.layout.groups) > 1
        if failure != "none" and self.node.engine.traits.fails_by_request and not sync:
            return "request" if is_hybrid else failure
        # Before failures by request, block ids were the only form. The real P/D workers keep
        # quiet on a hybrid model, and a sync load has no way to fail there.
        if is_hybrid and (sync or record.leg == "decode"):
            return "none"
        return "first-block" if failure == "request" else failure

    def awaits_load(self, request: str) -> bool:
        return self.ledger.requests[request].loading

    def awaits_send(self, request: str) -> bool:
        return self.ledger.requests[request].sending

    def is_abandoned(self, request: str) -> bool:
        return self.proxy.is_abandoned(request)
