"""What a worker says that it did. It says nothing of whether that was right."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from pagedcheck.spec.protocols.transfers import Tables


class KVMemory(Protocol):
    log: list[tuple[int, str, Any]] | None
    """Set to a list to keep the block and the writer of each write."""

    def stamps(self, block: int, group: int, draft: bool = False) -> Sequence[int]:
        """One for each position of the block, or a single one for a state."""

    def blame(self, block: int, group: int, offset: int, draft: bool = False) -> str:
        """Who made a slot what it is. Known only while writes are logged."""


class Feed(Struct):
    """A request's rows in a forward pass, by the worker's own counts."""

    start: int
    known: int
    """The tokens that it has for the request."""
    computed: int
    """Once the rejected drafts are dropped."""


Layer = Literal[
    "attention", "convolution", "drafter", "draft-window", "state", "scratch", "resident", "host"
]
"""A convolution reads before the step's writes. The last two are the tiers of a sparse layer."""


class Read(Struct):
    """A layer read these stamps, from position `start` on. A worker may leave out what it has told
    of before, as long as no other request has written those blocks since.
    """

    request: str
    layer: Layer
    group: int
    start: int
    blocks: Sequence[int]
    stamps: Sequence[int]
    ahead: int | None = None
    """For one module of a drafter: the tokens after a position that its KV depends on."""


class AttentionInputs(Struct):
    """Consecutive rows of one request, as a layer of attention gets them."""

    group: int
    position: int
    """Of the first."""
    num_before: int
    """The tokens that it takes to lie before that one."""
    slots: Sequence[int]


class Inputs(Struct):
    """What the real runner fed the model for one request, row by row."""

    request: str
    positions: list[int] = []
    tokens: list[int] = []
    media: list[tuple[str, int] | None] = []
    adapters: list[int] = []
    placements: list[AttentionInputs] = []
    start: int = 0
    """Where the positions should start, by what the runner was told and has computed."""


class Verified(Struct):
    request: str
    accepted: int
    right: int
    """How many of the drafts the drafter would have got right, given the right inputs."""


class Pooled(Struct):
    request: str
    stamp: int
    """Of the hidden state that its vector came from."""


class Race(Struct):
    """A read did not wait for what fills its source: a copy on one stream for a kernel on another,
    or the scheduler for the copy of the drafts.
    """

    kind: Literal["stream", "drafts"]


class StateBytes(Struct):
    """Attention wrote a position into a block that still had the bytes of a recurrent state."""

    request: str
    block: int
    position: int


class MissingPage(Struct):
    """A sparse layer had no way to a page."""

    request: str
    page: int
    writes: bool


class FailedLoad(Struct):
    request: str
    blocks: Sequence[int]
    sync: bool


class Sent(Struct):
    request: str
    blocks: Tables
    memory: KVMemory
    from_host_buffer: bool = False


class Pulled(Struct):
    """P/D: what the prefill node sent was copied into `blocks`, pair by pair."""

    request: str
    blocks: Tables
    source: Sent


class Stored(Struct):
    """These blocks reached a store."""

    request: str
    blocks: Sequence[int]
    stamps: Sequence[Sequence[int]]
    issued: Sequence[Sequence[int]]
    """What they held once the step that asked for it had run. Empty if it was flushed before."""


class DummyRun(Struct):
    changed_blocks: Sequence[int]
    tables_before: Sequence[Tables]
    tables_after: Sequence[Tables]
    null_writes: bool
    """KV writes still go to the null block."""


OfChunk = Read | StateBytes | Inputs | Verified | Pooled
WorkerObservation = OfChunk | Race | MissingPage | FailedLoad | Sent | Pulled | Stored | DummyRun
