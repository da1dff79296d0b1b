"""Our own books on a node, kept from what crosses its boundaries. Only the simulator writes."""

from collections import deque
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.session import Session
from pagedcheck.spec.oracle import TokenSequence
from pagedcheck.spec.protocols.engine import CacheEvent, Leg, Step, StepResult, Work
from pagedcheck.spec.protocols.reports import EngineReport
from pagedcheck.spec.protocols.transfers import Fetch, Load, Pull
from pagedcheck.spec.scenario import Holding

Place = tuple[int, int]
"""A cache group and a table entry."""


class Admission(Struct):
    start: int
    replayed: int
    hit: int
    resumes_session: bool

    def origin(self, position: int) -> str:
        """How the request came by the KV of this position."""
        if position >= self.start + self.replayed:
            return "computed"
        if self.resumes_session and position >= self.hit:
            return "kept"
        return "hit" if position < self.hit else "loaded"


class RequestRecord:
    """One request on one node."""

    admission: Admission
    """Its latest."""

    def __init__(self, sequence: TokenSequence, leg: Leg) -> None:
        self.name = sequence.arrive.request
        self.sequence = sequence
        self.leg = leg
        self.tables: list[list[int]] = []
        """Every block that it was given since its admission, as the worker sees them."""
        self.epoch = 0
        """Goes up whenever it loses its tables. Steps of an earlier epoch are stale."""
        self.hit = 0
        """Tokens taken from the local prefix cache."""
        self.external = 0
        """Tokens that a connector loads on top of those."""
        self.end = 0
        """Where its latest step or load ends, by the scheduler's count."""
        self.settled = 0
        """Tokens computed by retired steps, by the worker's count."""
        self.furthest = 0
        """The most that it has ever had computed in this turn. To recompute is no progress."""
        self.emitted = 0
        self.tokens_in_flight = self.drafts_in_flight = self.stores_in_flight = 0
        self.num_admissions = self.num_proposals = self.num_failed_loads = 0
        self.unwanted_seconds = 0
        """P/D: for how long it has waited to be read while the decode node did not have it."""
        self.rank = 0
        """How many admissions the node had made before its latest."""
        self.running = self.loading = self.sending = self.finished = False
        self.source_is_lost = False
        """There may be nothing to load: it failed or was aborted on a prefill node that was sent it
        at the same time as this one, or the store was wiped after it arrived."""
        self.load_is_stalled = False
        """P/D: its KV was ready and nothing had gone wrong, yet its load stood still."""
        self.load_failed = False
        """The scheduler has heard that its async load failed."""
        self.ran_on_failed_load = False
        """One of its steps had a block that a sync load failed to fill."""
        self.gave_back_load = False
        """It gave back the blocks of an async load, before that started or after it ended."""
        self.has_earlier_turn = False
        """Streaming: its tables are left from a turn that has ended."""
        self.session = Session(sequence.arrive) if sequence.arrive.turns else None
        self.grammar_tokens: Sequence[int] | None = None
        """What its grammar has been fed. None until that is compiled."""

    @property
    def known(self) -> int:
        return self.sequence.prompt_len + self.emitted

    @property
    def may_be_wound_back(self) -> bool:
        """How much a request keeps that a failed load touched is the scheduler's choice."""
        return self.load_failed or self.ran_on_failed_load


class Chunk(Struct):
    """A request's work in a step, with what we knew when the step was scheduled."""

    work: Work
    request: RequestRecord
    sequence: TokenSequence
    admission: Admission
    epoch: int
    tables: list[list[int]]
    old_lengths: list[int]
    """How much of each table was there before this step."""
    end: int
    slack: int
    """By how much the scheduler's count may be too high: the drafts in flight before this step."""
    computed: int = 0
    """The worker's count once the step has run."""


class Allocation(Struct):
    """A block enters a request's table."""

    request: RequestRecord
    block: int
    place: Place
    others: Sequence[tuple[RequestRecord, Place]]
    """Wherever else it is still needed."""


class InFlightStep(Step):
    """A step between `schedule` and `update`."""

    number: int = 0
    chunks: list[Chunk] = []
    allocations: list[Allocation] = []
    async_loads: list[RequestRecord] = []
    sync_loads: list[RequestRecord] = []
    is_empty: bool = False
    # Once it has run:
    result: StepResult = field(default_factory=StepResult)
    report: EngineReport | None = None
    cache_events: Sequence[CacheEvent] = ()

    def load_targets(self) -> Iterator[tuple[str, list[int]]]:
        """The async loads that it tells the worker of: each request, and the blocks to fill."""
        for each in self.transfers:
            if isinstance(each, Load) and not each.sync:
                yield each.request, [block for _, block in each.pairs if block]
            elif isinstance(each, Pull) or (isinstance(each, Fetch) and not each.sync):
                yield each.request, [block for table in each.blocks for block in table if block]


class Ledger:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.requests: dict[str, RequestRecord] = {}
        self.num_unfinished = 0
        self.queue: deque[InFlightStep] = deque()
        self.holders: dict[int, dict[RequestRecord, Place]] = {}
        """Who has each block in a table."""
        self.set_aside = 0
        """How many blocks the pool did not count as free at start-up, besides the null block."""
        self.rows: set[str] = set()
        """The requests that the worker has been sent, and not been told to drop."""
        self.media: dict[str, int] = {}
        """Likewise its encoder outputs, each with its length."""
        self.holds: Holding = "nothing"
        self.store_was_reset = False
        self.unaware_until = 0
        """The last step that was scheduled before the scheduler heard of a failed sync load."""

    def needs(self, request: RequestRecord, place: Place) -> bool:
        # By the scheduler's optimistic count. If it releases too early for a rollback or a queued
        # step, the read itself goes wrong and the `content` family says so.
        group, entry = self.layout.groups[place[0]], place[1]
        is_behind = entry < group.first_block(request.end)
        return not is_behind and entry not in group.gap(request.end, request.sequence.prompt_len)

    def needed_blocks(self, request: RequestRecord) -> Iterator[int]:
        for index, table in enumerate(request.tables):
            for entry, block in enumerate(table):
                if block and self.needs(request, (index, entry)):
                    yield block
