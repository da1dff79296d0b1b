"""What the scheduler knows of one request."""

from dataclasses import dataclass, field
from enum import Enum, auto

from pagedcheck.spec.protocols.engine import Leg
from pagedcheck.spec.scenario import Arrive


class RequestStatus(Enum):
    WAITING = auto()
    LOADING = auto()
    LISTENING = auto()
    """A streaming session between two turns."""
    READY = auto()
    """It has the blocks of a load that has arrived, or of its last turn, and waits for a step."""
    RUNNING = auto()
    FINISHED = auto()


@dataclass(eq=False)
class Request:
    arrive: Arrive
    """A session's prompt is all that was said before its current turn, and that turn's input."""
    order: int
    """Its place among all arrivals."""
    tokens: list[int]
    leg: Leg = "local"
    stop_prefill_at: int | None = None
    """On a prefill node: where it ends without sampling, if that is short of the prompt (C8)."""
    has_failed_load: bool = False
    """The connector may go on offering what it can't load, so it is not asked again."""
    status: RequestStatus = RequestStatus.WAITING
    was_preempted: bool = False
    was_passed_over: bool = False
    """It has waited for something other than room since it last ran."""
    has_row: bool = False
    """In the worker's batch. A session keeps its row between turns."""
    state_is_among_drafts: bool = False
    """Its last step left the recurrent state in a draft's block."""
    must_start_over: bool = False
    """A session whose blocks can't serve its next turn."""
    hashes: list[int] = field(default_factory=list)

    computed: int = 0
    """Counts scheduled tokens at once, and gives back rejected drafts later."""
    in_flight: int = 0
    """Scheduled tokens whose step has not been retired."""
    stale: int = 0
    """The part of `in_flight` that was scheduled before its last preemption, or in an old turn."""
    drop_stale: bool = False
    """What those steps sample is thrown away."""
    drafts: int = 0
    placeholders: int = 0
    """Async scheduling: output tokens that steps in flight may yet deliver."""
    sampling_steps: int = 0
    """Async scheduling: steps in flight that each deliver at least one."""
    next_decode_step: int = 0
    """Async scheduling: the first pass in which the pipeline has come round to it."""
    prefilling: bool = False

    tables: list[list[int]] = field(default_factory=list)
    published: list[int] = field(default_factory=list)
    """For each group, the table entries already offered to the prefix cache."""
    states: set[int] = field(default_factory=set)
    """The token counts at which an exact recurrent state was left in a block."""
    junction: int = 0
    """Where its prompt parts from a cached one, if it could not hit that far."""
    load_unconfirmed: bool = False
    """Its sync load may yet fail, so none of its blocks is cached."""

    @property
    def name(self) -> str:
        return self.arrive.request

    @property
    def rank(self) -> tuple[int, int]:
        return self.arrive.priority, self.order

    @property
    def max_tokens(self) -> int:
        return 1 if self.leg == "prefill" else self.arrive.max_tokens

    @property
    def prompt_len(self) -> int:
        return len(self.arrive.prompt)

    @property
    def prefill_len(self) -> int:
        """As much of the prompt as this node computes."""
        return self.prompt_len if self.stop_prefill_at is None else self.stop_prefill_at

    @property
    def known(self) -> int:
        return len(self.tokens)

    @property
    def emitted(self) -> int:
        return self.known - self.prompt_len

    @property
    def goal(self) -> int:
        """The tokens to compute before it samples, or hands over."""
        return self.prefill_len + self.emitted

    @property
    def settled(self) -> int:
        """The computed tokens that no rejection can take back."""
        return max(self.computed - (self.in_flight - self.stale), 0)

    def disown_steps(self, drop_output: bool) -> None:
        """Its steps in flight no longer count towards what it has computed."""
        self.drop_stale = drop_output or (self.drop_stale and self.stale > 0)
        self.computed, self.stale = self.settled, self.in_flight
        self.drafts = self.placeholders = self.sampling_steps = 0

    def extra_keys(self, start: int, end: int) -> tuple[object, ...]:
        """What the KV of these positions depends on, besides tokens and all that came before."""
        arrive = self.arrive
        media = [(m.name, m.offset - start) for m in arrive.media if m.overlaps(start, end)]
        has_root = start == 0 and (arrive.salt or arrive.adapter)
        return (("root", arrive.salt or "", arrive.adapter), *media) if has_root else tuple(media)
