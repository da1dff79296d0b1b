"""What a connector asks its worker to do, and what passes between scheduler and connector."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

Tables = Sequence[Sequence[int]]
"""Block ids, one list for each cache group."""


class Offer(Struct):
    """P/D, prefill side: these blocks may be read. The node keeps them until it hears back."""

    request: str
    blocks: Tables


class Pull(Struct):
    """P/D, decode side: fill these blocks from the offer. With none, just release the offer."""

    request: str
    blocks: Tables


class HostCopy(Struct):
    """P/D, prefill side: copy these blocks to the host buffer after this step's forward pass."""

    request: str
    blocks: Tables


class Fetch(Struct):
    """Simulated connector: write the request's true KV for positions [start, end)."""

    request: str
    blocks: Tables
    start: int
    end: int
    sync: bool


class Send(Struct):
    """Simulated connector: read the blocks of a finished request."""

    request: str
    blocks: Tables


class Load(Struct):
    """Copy each key of an external store into a block."""

    request: str
    pairs: Sequence[tuple[Hashable, int]]
    sync: bool = False
    job: int | None = None


class Store(Struct):
    """Copy each block into an external store under a key, once this step has run."""

    request: str
    pairs: Sequence[tuple[Hashable, int]]
    job: int | None = None
    """With a job, its end is reported as that job's. Without, as the request's delayed send."""


class Flush(Struct):
    """Finish these jobs before this step touches memory."""

    jobs: Sequence[int]


Transfer = Offer | Pull | HostCopy | Fetch | Send | Load | Store | Flush


class Spill(Struct):
    """Copy a resident page to the host, once this step has run."""

    job: int
    resident: int
    host: int


class Tiering(Struct):
    """HiSparse: what a step says of the sparse layers, whose KV lives in a host pool."""

    host_blocks: Mapping[str, Sequence[int]]
    """For each request, as `Work.blocks`: its whole table on admission, and then what is new."""
    hot_blocks: Mapping[str, Sequence[int]]
    residency: Mapping[str, Mapping[int, int]]
    """For each request, the pages whose GPU blocks have changed. Null: read it from the host."""
    spills: Sequence[Spill]
    all_resident: bool
    """The kernels need not look at the host at all."""


class Claimed(Struct):
    """The connector answered a lookup. `tokens` is None for "ask again"."""

    request: str
    local: int
    tokens: int | None
    is_async: bool


class Allocated(Struct):
    """The scheduler told the connector where `external` tokens are to be loaded."""

    request: str
    tables: Tables
    external: int


class HandedOver(Struct):
    """The scheduler gave the connector a finished request's blocks. `kept`: it delays the free."""

    request: str
    tables: Tables
    kept: bool


ConnectorCall = Claimed | Allocated | HandedOver


class Connector(Protocol):
    """The scheduler side of a connector, in terms that every engine can drive."""

    transfers: list[Transfer]

    def lookup(self, request: str, known: int, local: int) -> tuple[int | None, bool]:
        """How many tokens after the local hit it can load, and whether asynchronously."""

    def allocated(self, request: str, tables: Tables, external: int) -> None: ...

    def finished(self, request: str, tables: Tables, completed: bool) -> bool:
        """Whether it keeps the blocks until it reports them sent."""

    def take_transfers(self) -> list[Transfer]:
        transfers, self.transfers = self.transfers, []
        return transfers
