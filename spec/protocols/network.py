"""Transfers in flight. They land in whatever order the scenario says."""

from pagedcheck.spec.config import NodeName
from pagedcheck.spec.protocols.worker import Pending


class Network:
    def __init__(self) -> None:
        self.in_flight: dict[Pending, NodeName] = {}
        """In the order in which they were sent, each with the node where it lands."""

    def ready(self) -> list[Pending]:
        return [transfer for transfer in self.in_flight if transfer.is_ready()]

    def drop(self, node: NodeName) -> None:
        for transfer in [each for each, at in self.in_flight.items() if at == node]:
            del self.in_flight[transfer]

    def land(self, transfer: Pending) -> None:
        del self.in_flight[transfer]
        transfer.land()
