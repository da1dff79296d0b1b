"""The boundary between a scheduler and the world. The reference and real vLLM both fit it."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from msgspec import Struct

from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.reports import Container, EngineReport, Usage
from pagedcheck.spec.protocols.transfers import ConnectorCall, Tables, Tiering, Transfer
from pagedcheck.spec.scenario import Arrive, Holding

Leg = Literal["local", "prefill", "decode"]
"""The part of a request that a node serves: all of it, or one half of a P/D request."""


class Work(Struct):
    """One request's share of a step."""

    request: str
    start: int
    """The scheduler's count of computed tokens. Optimistic while drafts are in flight."""
    num_tokens: int
    num_drafts: int
    blocks: Tables | None
    """The whole tables on admission. After that, the blocks appended to them."""
    tokens: Sequence[int] | None = None
    """Every token known so far. Set only when the request is admitted or resumed."""
    encodes: Sequence[int] = ()
    """Which of its media items to run the encoder on."""
    replayed: int = 0
    """On admission: the tokens after `start` that it hit, and runs only to rebuild a window."""
    num_outputs: int | None = None
    """The scheduler's count of its output tokens, those in flight included."""
    relayed: Sequence[int] | None = None
    """The input tokens, for the pipeline stages that did not sample them."""


class StateCheckpoint(Struct):
    """Save a recurrent state from inside a request's chunk, to a block that is in no table."""

    request: str
    group: int
    offset: int
    """Tokens from the start of the chunk."""
    block: int


class Notes(Struct):
    """What a step says of itself, for the engine loop and the worker. None: it does not say."""

    total_tokens: int
    loads_first: bool | None = None
    """Its loads must end before its forward pass."""
    polls_transfers: bool | None = None
    mask_waits: bool | None = None
    """Its grammar masks need the output of an earlier step."""
    mask_needs_drafts: bool | None = None


class Step(Struct):
    work: list[Work]
    finished: Collection[str] = ()
    preempted: Collection[str] = ()
    zero: Sequence[int] = ()
    copies: Sequence[tuple[int, int]] = ()
    """Simultaneous block copies, source first."""
    checkpoints: Sequence[StateCheckpoint] | None = None
    """None if the engine leaves it to the kernels, which then find a block in the table."""
    transfers: Sequence[Transfer] = ()
    skip_drafts: bool = False
    max_drafts: int | None = None
    """How many drafts to make for the next step, if not K."""
    dropped_media: Collection[str] = ()
    """Encoder outputs to free before anything is encoded."""
    loaded_media: Sequence[tuple[str, int]] = ()
    """Encoder outputs that a connector brings, each as a request and the index of its item."""
    awaits_media: Collection[str] = ()
    """Requests whose media, by the connector's last word, are still on their way."""
    media_inputs: Sequence[tuple[str, int, bool]] | None = None
    """In order: a request, the index of its item, and whether the worker now has its raw input."""
    notes: Notes | None = None
    masked: Collection[str] | None = None
    """The requests whose grammars constrain this step's sampling, if the engine says."""
    tiering: Tiering | None = None
    unread: str | None = None
    """The step says more than the adapter can read, so what breaks after it proves nothing."""
    handle: object = None
    """The engine's own record of the step, returned to it in `update`."""


class StepResult(Struct):
    sampled: dict[str, list[int]] = {}
    pooled: list[str] = []
    loaded: list[str] = []
    """Requests whose async load has ended, well or not."""
    sent: list[str] = []
    failed_requests: list[str] = []
    invalid_blocks: list[int] = []
    jobs: list[int] = []
    """Store and load jobs that have ended."""
    handle: object = None
    """What a connector's own worker halves have said, for the engine to pass on."""


class Output(Struct):
    request: str
    tokens: Sequence[int]
    finish: Literal["done", "error"] | None = None
    ticket: object = None
    """P/D: what the proxy passes from the prefill node to the decode node."""
    client: int = 0
    logprobs: Sequence[int] | None = None
    """The tokens that its logprobs are for."""
    usage: Usage | None = None


class BlocksStored(Struct):
    group: int
    hashes: Sequence[Hashable]
    parent: Hashable | None
    tokens: Sequence[int]
    block_size: int
    extra_keys: Sequence[object] | None
    lookahead_tokens: Sequence[Sequence[int]] | None
    adapter: int | None = None
    kind: tuple[str, int] | None = None
    """Of its group, with the sliding window or 0."""


class BlocksRemoved(Struct):
    group: int
    hashes: Sequence[Hashable]


class CacheCleared(Struct):
    pass


CacheEvent = BlocksStored | BlocksRemoved | CacheCleared


Phase = Literal["flush", "zero", "copy", "move-states", "load"]
"""What a worker does before the forward pass: finish the stores whose blocks were taken back, zero
and copy blocks, move each recurrent state to the block that the step runs in, and load KV."""


class Traits(Struct, frozen=True):
    """What an engine says of itself, where releases legally differ."""

    steps_in_flight: int
    hash_block_size: int
    hash_lookahead: int
    phases: tuple[Phase, ...] = ("flush", "zero", "copy", "load", "move-states")
    """In the order of its model runner."""
    drops_last_hit: bool = False
    """It protects draft KV by dropping the last matched block, not by lookahead hashes."""
    fails_by_request: bool = True
    """It understands a load failure that names a request instead of blocks."""
    fixed_rows: bool = True
    """Its worker has exactly `max_requests` rows, and frees one only when told to."""
    resets_store: bool = True
    """Its connector forgets what it has stored when the cache is reset with it."""
    row_lengths: tuple[int, ...] = ()
    """For each group, the entries of a row in the worker's block table. Empty: it does not say."""
    planned_blocks: tuple[int, ...] = ()
    """For each group, the blocks that its startup check sets aside for one request."""


class PoolView(Protocol):
    def num_free(self) -> int: ...

    def is_free(self, block: int) -> bool: ...

    def tables(self, request: str) -> Tables:
        """What the request holds now. Unlike the worker's copy, released entries are null."""

    def cached(self) -> list[tuple[int, Hashable, int]]:
        """The group, hash and block of every entry in the prefix cache."""


class EngineView(Protocol):
    """All that an invariant may ask of an engine."""

    @property
    def layout(self) -> Layout:
        """With the cache groups that it made of the model's layers."""

    @property
    def traits(self) -> Traits: ...

    @property
    def pool(self) -> PoolView: ...

    def has_work(self) -> bool:
        """Whether the engine loop would call `schedule` now."""

    def held_media(self) -> int:
        """The slots of the encoder cache that a new item could not have."""

    def hashes(self, request: str) -> Sequence[Hashable]:
        """The request's block hashes, as connectors see them."""

    def hashes_of(self, arrive: Arrive) -> Sequence[Hashable]:
        """Those that this request would get if it arrived now. It is not added."""

    def containers(self) -> list[Container]:
        """All that the scheduler and its managers keep in host memory."""


class Engine(EngineView, Protocol):
    def add(self, arrive: Arrive, leg: Leg, ticket: object) -> None: ...

    def abort(self, request: str) -> None: ...

    def speak(self, arrive: Arrive, turn: Arrive | None) -> None:
        """More input for a streaming session, or None for its end."""

    def compile_grammar(self, request: str) -> Sequence[int]:
        """Its grammar is ready. The list fills with the tokens that the grammar is fed."""

    def hold(self, holds: Holding) -> None: ...

    def own_loop(
        self, schedule: Callable[[], Step], retire: Callable[[], None]
    ) -> Callable[[], None] | None:
        """A turn of its own loop, if it has one. That calls these two where it would schedule a
        step, and where it would process the result of the oldest.
        """

    def schedule(self) -> Step: ...

    def update(self, step: Step, result: StepResult) -> list[Output]: ...

    def propose(self, num_drafts: Mapping[str, int]) -> None:
        """Without async scheduling: say how many drafts the worker made for each request."""

    def reset_cache(self, preempt: bool, connector: bool = False) -> bool: ...

    def reset_media(self) -> None: ...

    def take_connector_calls(self) -> list[ConnectorCall]: ...

    def take_cache_events(self) -> list[CacheEvent]: ...

    def take_report(self) -> EngineReport:
        """What came with the last `update`."""


class WorkerTables(Struct):
    """A worker's block tables, as a dummy run sees them."""

    rows: list[list[list[int]]]
    """For each request slot, its tables."""
    staged: list[tuple[int, int, int]]
    """Appends not yet applied to `rows`: slot, group and block."""
    null_writes: bool = False
    """Send every KV write to the null block."""


WarmUpGuard = Callable[[WorkerTables], AbstractContextManager[None]]


Part = Literal["scheduler", "connector", "worker"]
"""Of the code under test."""


@dataclass
class EngineCrash(Exception):
    """The code under test raised. Any other exception is pagedcheck's own fault."""

    call: str
    error: Exception
    place: str = ""
    statement: str = ""
    culprit: Part = "scheduler"


class Hang(BaseException):
    """Not an `Exception`, so that the code under test does not swallow it."""

    call: str = ""
    culprit: Part = "scheduler"


class DeviceFault(Exception):
    """What the code under test gave a kernel would stop a GPU, or corrupt its memory."""
