"""The boundary around a worker, which does what its steps say and tells what it touched."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from pagedcheck.spec.observations.worker import Feed, KVMemory, WorkerObservation
from pagedcheck.spec.protocols.engine import Step, StepResult
from pagedcheck.spec.protocols.transfers import Tables
from pagedcheck.spec.scenario import Arrive, LoadFailure, Rescale, WarmUp


class Model(Protocol):
    """The model's arithmetic for one request, which the oracle stands in for."""

    prompt_len: int
    # The real runner's model is fed by vLLM, so it needs these to tell whether it was fed right.
    arrive: Arrive
    tokens: list[int]
    stamps: list[int]
    num_outputs: int

    def stamp(self, tokens: Sequence[int], stamps: list[int]) -> None:
        """Append the stamps of those tokens that have none yet."""

    def own_stamp(self) -> int:
        """That of what belongs to this request alone."""

    def sample(self, start: int, end: int) -> list[int]:
        """The tokens that it samples for these positions."""

    def accepted_drafts(self, verification: int) -> int: ...


class Pending(NamedTuple):
    """A transfer in flight."""

    label: str
    land: Callable[[], None]
    is_ready: Callable[[], bool] = lambda: True


class Lagging(NamedTuple):
    """The host has rewritten pinned memory that its device might not have read yet."""

    readers: Sequence[str]
    in_warm_up: bool
    again: AbstractContextManager[object]
    """An episode that is played again in this block has a device that reads it late."""


class Host(Protocol):
    """All that a worker has beyond its steps: the network, its far end, and whom to report to."""

    def feed(self, feeds: Sequence[Feed]) -> None:
        """For each request of the step that is about to run."""

    def observe(self, observation: WorkerObservation) -> None: ...

    def saw(self, situation: str) -> None: ...

    def send(self, transfer: Pending) -> None:
        """It lands when the scenario says."""

    def land(self, transfer: Pending) -> None:
        """Wait for it."""

    def stored_kv(self, request: str) -> Sequence[int]:
        """The stamps that the simulated connector's store has for it."""

    def load_failure(self, request: str, sync: bool) -> LoadFailure: ...

    # A real connector's two halves agree on these without being told.

    def awaits_load(self, request: str) -> bool: ...

    def awaits_send(self, request: str) -> bool: ...

    def is_abandoned(self, request: str) -> bool:
        """P/D: nobody will read its blocks before their lease runs out."""


class Worker(Protocol):
    @property
    def memory(self) -> KVMemory: ...

    @property
    def has_reports(self) -> bool:
        """Whether a transfer has ended that the next step's result will report."""

    def connect(self, prefill: Any) -> None:
        """P/D: the worker, of its own type, that it reads from."""

    def submit(self, step: Step, models: Sequence[Model]) -> None:
        """Queue a step, with a model for each of its requests, and start its transfers."""

    def run(self) -> StepResult:
        """Run the oldest queued step."""

    def warm_up(self, event: WarmUp | Rescale) -> None:
        """Make a dummy run. May raise `Unsupported`."""

    def lagging(self) -> Lagging | None:
        """Once the episode has ended: whether to play it again with a device that reads late."""

    def clear_store(self) -> None: ...

    def load(self, request: str, tables: Tables, start: int, end: int) -> None:
        """Fill the blocks of these positions with the host's `stored_kv`."""
