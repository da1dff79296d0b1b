"""What the simulator runs: an engine and a worker for each node."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from pagedcheck.spec.config import Config
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.log import EpisodeLog
from pagedcheck.spec.protocols.engine import Engine
from pagedcheck.spec.protocols.hardware import Hardware
from pagedcheck.spec.protocols.network import Network
from pagedcheck.spec.protocols.state_changes import StateChange
from pagedcheck.spec.protocols.transfers import Connector
from pagedcheck.spec.protocols.worker import Host, Worker


class Backend(Protocol):
    """The reference, one of its mutants, or a vLLM tree."""

    @property
    def lacks(self) -> Mapping[str, str]:
        """Features that it can never run, each with the reason. One that begins with `MOVED` may
        also be about something that is no feature.
        """

    def as_run(self, config: Config) -> Config:
        """A user's connector brings its own role, policy and worker half."""

    def hardware(self, config: Config, network: Network, log: EpisodeLog) -> Hardware:
        """For an episode whose connectors run their own worker halves. May raise `Unsupported`."""

    def build(self, layout: Layout, connector: Connector | None) -> Engine:
        """Make an empty engine, or raise `Unsupported`. `connector` is the simulated one."""

    def worker(self, engine: Engine, host: Host) -> Worker: ...

    def unknown_options(self) -> Mapping[str, tuple[str, ...]]:
        """The fields of its config that no feature draws or sets aside, with values to try."""

    def watching(self, tell: Callable[[StateChange], None]) -> AbstractContextManager[None]:
        """Inside this block its engines tell what their code does, if that is under test."""

    def forget_configurations(self) -> None:
        """The next `build` sets each up anew."""
