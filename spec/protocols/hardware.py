"""What lies under connectors that run their own worker halves: threads, a clock and a network."""

from typing import Protocol

from pagedcheck.spec.config import NodeName
from pagedcheck.spec.scenario import FaultKind


class Hardware(Protocol):
    """That of one episode. Engines may be called only while it is entered."""

    def is_copying(self, node: NodeName) -> bool:
        """Whether a copy between machines that it has started is in flight."""

    def __enter__(self) -> None: ...

    def __exit__(self, *error: object) -> None: ...

    def select(self, node: NodeName) -> None:
        """The next calls are that node's."""

    def tick(self) -> None:
        """A moment has passed."""

    def run_threads(self) -> None:
        """Run each until it blocks, unless the scenario says when. Raises what has ended one."""

    def settle(self) -> None:
        """Finish all that would not take seconds. Only copies between machines stay in flight."""

    def wait(self, seconds: float) -> None: ...

    def fail(self, kind: FaultKind) -> None: ...

    def kill(self, node: NodeName) -> None: ...

    def close(self) -> None: ...
