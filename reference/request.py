"""What the scheduler knows of one request."""

from dataclasses import dataclass, field
from enum import Enum, auto

from pagedcheck.spec import rules
from pagedcheck.spec.scenario import STOP_TOKEN, Arrive


class RequestStatus(Enum):
    WAITING = auto()
    LOADING = auto()
    LOADED = auto()
    """Its async load has arrived, and it waits for its first step."""
    RUNNING = auto()
    FINISHED = auto()


@dataclass(eq=False)
class Request:
    arrive: Arrive
    order: int
    tokens: list[int]
    max_tokens: int
    stop_prefill_at: int | None = None
    """On a prefill node: where it ends without sampling, if that is short of the prompt (C8)."""
    has_failed_load: bool = False
    """The connector may go on offering what it can't load, so it is not asked again."""
    status: RequestStatus = RequestStatus.WAITING
    hashes: list[int] = field(default_factory=list)

    computed: int = 0
    """Counts scheduled tokens at once, and gives back rejected drafts later."""
    in_flight: int = 0
    """Scheduled tokens whose step has not been retired."""
    stale: int = 0
    """The part of `in_flight` that was scheduled before its last preemption."""
    drop_stale: bool = False
    drafts: int = 0
    placeholders: int = 0
    """Async scheduling: output tokens that steps in flight may yet deliver."""
    sampling_steps: int = 0
    """Async scheduling: steps in flight that each deliver at least one."""
    next_decode_step: int = 0
    prefilling: bool = False

    tables: list[list[int]] = field(default_factory=list)
    published: list[int] = field(default_factory=list)
    """For each group, the table entries already offered to the prefix cache."""
    states: set[int] = field(default_factory=set)
    """The token counts at which an exact recurrent state was left in a block."""
    load_unconfirmed: bool = False

    @property
    def name(self) -> str:
        return self.arrive.request

    @property
    def rank(self) -> tuple[int, int]:
        return self.arrive.priority, self.order

    @property
    def prompt_len(self) -> int:
        return len(self.arrive.prompt)

    @property
    def known(self) -> int:
        return len(self.tokens)

    @property
    def goal(self) -> int:
        """The tokens to compute before it samples, or hands over."""
        return self.stop_prefill_at or self.known

    @property
    def settled(self) -> int:
        """The computed tokens that no rejection can take back."""
        return max(self.computed - (self.in_flight - self.stale), 0)

    def extra_keys(self, start: int, end: int) -> tuple[object, ...]:
        """What the KV of these positions depends on, besides tokens and all that came before."""
        arrive = self.arrive
        media = [(m.name, m.offset - start) for m in arrive.media if m.overlaps(start, end)]
        has_root = start == 0 and (arrive.salt or arrive.adapter)
        return (("root", arrive.salt or "", arrive.adapter), *media) if has_root else tuple(media)

    def outputs_left(self, max_model_len: int) -> int:
        limit = rules.output_limit(self.prompt_len, self.max_tokens, max_model_len)
        return limit - (self.known - self.prompt_len)

    def has_stopped(self, max_model_len: int) -> bool:
        # The sampler enforces min_tokens by masking, so a stop token here is always a real one.
        return self.tokens[-1] == STOP_TOKEN or self.outputs_left(max_model_len) <= 0
