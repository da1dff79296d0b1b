"""Transfers in flight. They land in whatever order the scenario says."""

from collections.abc import Callable
from typing import NamedTuple

from pagedcheck.spec.config import NodeName


class InFlight(NamedTuple):
    node: NodeName
    label: str
    land: Callable[[], None]
    is_ready: Callable[[], bool] = lambda: True


class Network:
    def __init__(self) -> None:
        self.in_flight: list[InFlight] = []

    def send(self, transfer: InFlight) -> InFlight:
        self.in_flight.append(transfer)
        return transfer

    def ready(self) -> list[InFlight]:
        return [transfer for transfer in self.in_flight if transfer.is_ready()]

    def land(self, transfer: InFlight) -> None:
        self.in_flight.remove(transfer)
        transfer.land()
