"""What an invariant is. Ours and a user's are the same kind of thing."""

import inspect
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import ClassVar, NoReturn

from pagedcheck.spec.config import Config, NodeConfig
from pagedcheck.spec.finding import Culprit, Violation
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations import worker
from pagedcheck.spec.observations.ledger import Chunk, InFlightStep, Ledger, RequestRecord
from pagedcheck.spec.observations.log import EpisodeLog, EpisodeOver
from pagedcheck.spec.oracle import Oracle
from pagedcheck.spec.protocols.engine import EngineCrash, EngineView, Hang, Output, Step
from pagedcheck.spec.protocols.reports import MediaEvent
from pagedcheck.spec.protocols.transfers import ConnectorCall


class Observer:
    """Each node of an episode gets its own, with these attributes set before `__init__` runs. It
    reads them and changes nothing. The hooks are listed in the order of a step's life.
    """

    config: Config
    node: NodeConfig
    layout: Layout
    ledger: Ledger
    engine: EngineView
    memory: worker.KVMemory
    oracle: Oracle
    _episode: EpisodeLog
    _node_name: str
    _sees_empty_steps: ClassVar[bool] = True
    """Whether `on_step` and `on_retire` are called for a step that tells the worker nothing."""
    _only_with: ClassVar[Sequence[str]] = ()
    """Fields of the layout, such as `node.stats`, of which one must be set for it to apply."""

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        """Only for speed: a check is left out of the episodes in which it has nothing to judge."""
        return not cls._only_with or any(attrgetter(field)(layout) for field in cls._only_with)

    def on_preempt(self, request: RequestRecord) -> None:
        """The step just scheduled preempts it. Its tables are still on the books."""

    def on_connector_call(self, request: RequestRecord, call: ConnectorCall) -> None:
        """The scheduler and its connector have spoken of it."""

    def before_step(self, step: Step) -> None:
        """A step was scheduled, and its work is not on the books yet."""

    def on_chunk(self, chunk: Chunk) -> None:
        """For each request of that step, once it is on the books."""

    def on_admission(self, chunk: Chunk) -> None:
        """For each that the step admits or resumes."""

    def on_step(self, step: InFlightStep) -> None:
        """The scheduler has scheduled a step."""

    def on_feed(self, chunk: Chunk, feed: worker.Feed) -> None:
        """The worker is about to run the chunk."""

    def on_race(self, race: worker.Race) -> None: ...

    def on_inputs(self, chunk: Chunk, inputs: worker.Inputs) -> None: ...

    def on_read(self, chunk: Chunk, read: worker.Read) -> None: ...

    def on_state_bytes(self, chunk: Chunk, write: worker.StateBytes) -> None: ...

    def on_verified(self, chunk: Chunk, verified: worker.Verified) -> None: ...

    def on_pooled(self, chunk: Chunk, pooled: worker.Pooled) -> None: ...

    def on_missing_page(self, missing: worker.MissingPage) -> None: ...

    def on_output(self, output: Output) -> None:
        """A request has emitted tokens, or ended. The books do not count that yet."""

    def on_hashes(self, request: RequestRecord, hashes: Sequence[Hashable], first_new: int) -> None:
        """It has more block hashes than after its last step."""

    def on_media_events(self, events: Sequence[MediaEvent]) -> None: ...

    def on_retire(self, step: InFlightStep) -> None:
        """The scheduler has processed a step's result."""

    def on_linger(self, request: RequestRecord) -> None:
        """Something about it ended, but a transfer still needs its blocks."""

    def on_release(self, request: RequestRecord) -> None:
        """It is about to lose its tables."""

    # Between steps

    def on_pull(self, sender: RequestRecord, receiver: RequestRecord, pull: worker.Pulled) -> None:
        """This decode node has read a request's blocks from the prefill node."""

    def on_send(self, request: RequestRecord, sent: worker.Sent) -> None: ...

    def on_store(self, stored: worker.Stored) -> None: ...

    def on_failed_load(self, request: RequestRecord) -> None:
        """A connector's own worker half has reported that its load failed."""

    def on_time_passed(self, is_copying: bool) -> None:
        """Seconds have, and since then the node has taken a few steps if it had work."""

    def on_warm_up(self, run: worker.DummyRun) -> None: ...

    def on_reset(self) -> None:
        """The prefix cache was emptied."""

    # The ways in which an episode ends

    def on_crash(self, crash: EngineCrash) -> None: ...

    def on_hang(self, hang: Hang) -> None: ...

    def on_stall(self, steps_run: bool) -> None:
        """Nothing is left to arrive or land, and no request advances any more."""

    def on_idle(self) -> None:
        """Every request and transfer has ended."""


class Invariant(Observer):
    """Subclass this, set `name` and override any hook. The docstring is the claim."""

    name: ClassVar[str]
    """`family.claim`, as the reports will show it."""
    silent: ClassVar[str] = ""
    """When it gives way, so as to raise no false alarm."""
    _sees_empty_steps = False  # They are half of all steps, and few invariants have a use for them.

    @classmethod
    def claim(cls) -> str:
        return " ".join(inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0].split())

    def report(
        self,
        message: str,
        signature: str = "",
        blocks: Iterable[int] = (),
        culprit: Culprit = "scheduler",
        writer: str = "",
    ) -> None:
        """Report a violation after which the episode can go on and find others. It is about the
        first request that the message names in quotes.
        """
        details = culprit, self._node_name, tuple(blocks), writer, self._episode.moment
        message, signature = str(message), str(signature)  # A user's may be of any type.
        request = _first_named(message, self.ledger)
        self._episode.report(Violation(self.name, signature, message, *details, request))

    def fail(
        self,
        message: str,
        signature: str = "",
        blocks: Iterable[int] = (),
        culprit: Culprit = "scheduler",
        writer: str = "",
    ) -> NoReturn:
        """Report a violation, and end the episode."""
        Invariant.report(self, message, signature, blocks, culprit, writer)
        raise EpisodeOver

    def saw(self, situation: str) -> None:
        """Note that the episode reached something, for the search's coverage."""
        self._episode.saw(situation)

    def is_first(self) -> bool:
        """Whether no invariant has broken yet. A fault may spread, and show again as an echo."""
        return not self._episode.violations


def _first_named(message: str, ledger: object) -> str:
    # A user's invariant may have a `ledger` of its own.
    names = ledger.requests if isinstance(ledger, Ledger) else ()
    named = (name for name in names if repr(name) in message)
    return min(named, key=lambda name: message.index(repr(name)), default="")
