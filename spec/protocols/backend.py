"""What the simulator runs: an engine and a worker for each node."""

from collections.abc import Mapping
from typing import Protocol

from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Engine
from pagedcheck.spec.protocols.transfers import Connector
from pagedcheck.spec.protocols.worker import Host, Worker


class Backend(Protocol):
    """The reference, one of its mutants, or a vLLM tree."""

    @property
    def lacks(self) -> Mapping[str, str]:
        """Features that it can never run, each with the reason. One that begins with `MOVED` may
        also be about something that is no feature.
        """

    def build(self, layout: Layout, connector: Connector | None) -> Engine:
        """Make an empty engine, or raise `Unsupported`. `connector` is the simulated one."""

    def worker(self, engine: Engine, host: Host) -> Worker: ...

    def forget_configurations(self) -> None:
        """The next `build` sets each up anew."""
