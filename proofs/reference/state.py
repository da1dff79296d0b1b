"""One request on one node, as a few integers, and what holds of them between any two calls.

The model has a group of full attention and a sliding window. Block ids are only ever compared, so
each block is named after its place: entry `i` holds `i + 1` in one group, `-i - 1` in the other.
"""

from dataclasses import dataclass
from typing import Any

from pagedcheck.proofs.symbolic.logic import (
    Natural,
    Positive,
    all_of,
    choose,
    implies,
    negate,
    run_of,
)
from pagedcheck.reference.request import RequestStatus
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.protocols.engine import Leg

FULL, WINDOW = GROUPS = range(2)
_SIGNS = 1, -1


def block_at(group: int, entry: int) -> int:
    return (entry + 1) * _SIGNS[group]


def blocks_between(group: int, start: int, end: int) -> Any:
    return run_of(block_at(group, start), _SIGNS[group], end - start)


def tables_of(held: int, released: int) -> list[Any]:
    window = run_of(NULL_BLOCK, 0, released) + blocks_between(WINDOW, released, held)
    return [blocks_between(FULL, 0, held), window]


@dataclass
class Sizes:
    """The two nodes of a pair must share the block size and the window, and no other size."""

    block_size: Positive
    hash_size: Positive
    window: Positive
    max_model_len: Positive
    num_drafts: Natural
    draft_slots: Natural
    draft_reads: Natural
    draft_inputs: Natural
    hash_lookahead: Natural
    async_steps: Natural
    pipeline_stages: Positive

    def blocks_for(self, tokens: int) -> int:
        return rules.blocks_for(tokens, self.block_size)

    def behind_window(self, position: int) -> int:
        """The table entries that neither `position` nor any later one reads."""
        return rules.table_index(rules.window_start(position, self.window), self.block_size)


@dataclass
class RequestState:
    """The first fields are those of `Request`."""

    computed: Natural
    in_flight: Natural
    stale: Natural
    drop_stale: bool
    drafts: Natural
    placeholders: int
    sampling_steps: int
    next_decode_step: Natural
    prefilling: bool
    has_failed_load: bool

    prompt_len: Positive
    max_tokens: Positive
    emitted: Natural
    hashes: Natural
    held: Natural
    """The length of each table."""
    released: Natural
    """The null entries at the start of the window's."""
    stop: Natural
    """P/D: the tokens that cross."""
    awaits_pull: bool

    # What the worker has been told, whatever the scheduler believes.
    drafts_in_flight: Natural
    """In the steps that are not stale."""
    is_loading: bool
    is_sending: bool

    @property
    def known(self) -> int:
        return self.prompt_len + self.emitted

    @property
    def live(self) -> int:
        """The tokens in flight that count."""
        return self.in_flight - self.stale

    @property
    def stops_short(self) -> bool:
        return (self.stop > 0) & (self.stop < self.prompt_len)

    @property
    def resume_at(self) -> int:
        return rules.computed_after_load(self.stop, self.prompt_len)


def holds(state: RequestState, status: RequestStatus, leg: Leg, sizes: Sizes) -> bool:
    """The induction's hypothesis. The theorems are about what a call does in such a state."""
    s, is_loading = state, status is RequestStatus.LOADING
    always = all_of(s.released <= s.held, s.stop <= s.prompt_len)
    always &= s.hashes <= rules.num_hashes(s.known, sizes.hash_lookahead, sizes.hash_size)
    if status is RequestStatus.FINISHED:
        return always & (s.is_loading | s.is_sending)
    return all_of(
        all_of(always, s.known < sizes.max_model_len, s.emitted < s.max_tokens),
        all_of(s.is_loading == is_loading, negate(s.is_sending), s.stale <= s.in_flight),
        implies(
            s.awaits_pull, all_of(status is RequestStatus.WAITING, s.emitted + s.in_flight == 0)
        ),
        _runs(s, sizes) if status is RequestStatus.RUNNING else _waits(s, status, sizes),
        _ends_at_its_stop(s, status, sizes) if leg == "prefill" else True,
    )


def _waits(s: RequestState, status: RequestStatus, sizes: Sizes) -> bool:
    is_idle = all_of(s.live == 0, s.drafts_in_flight == 0, s.drafts == 0)
    is_idle &= (s.placeholders == 0) & (s.sampling_steps == 0)
    if status is RequestStatus.WAITING:
        return all_of(is_idle, s.computed == 0, s.held == 0)
    resume_at = rules.computed_after_load(s.computed, s.known)
    return all_of(
        all_of(is_idle, implies(s.stale > 0, s.drop_stale), s.computed <= s.known),
        s.held >= sizes.blocks_for(s.computed),
        s.released <= sizes.behind_window(resume_at),
    )


def _runs(s: RequestState, sizes: Sizes) -> bool:
    return all_of(
        all_of(s.drafts_in_flight <= s.live, s.live <= s.computed),
        implies(s.stale > 0, s.drop_stale),
        s.held >= sizes.blocks_for(s.computed),
        s.released <= sizes.behind_window(s.computed - s.live),
    )


def _ends_at_its_stop(s: RequestState, status: RequestStatus, sizes: Sizes) -> bool:
    """A prefill node schedules nothing past the tokens that it is to hand over."""
    is_fresh = all_of(s.emitted == 0, s.max_tokens == 1, implies(s.stale > 0, s.drop_stale))
    is_fresh &= negate(s.has_failed_load)
    if status is not RequestStatus.RUNNING:
        return is_fresh
    real, goal = s.computed - s.drafts_in_flight, choose(s.stops_short, s.stop, s.prompt_len)
    return all_of(
        all_of(is_fresh, real <= goal, s.released <= sizes.behind_window(goal - 1)),
        implies(negate(s.prefilling) | (s.drafts > 0), real == goal),
        implies((s.drafts_in_flight > 0) | (s.sampling_steps > 0), real == s.prompt_len),
        (s.sampling_steps >= 0) & implies(s.placeholders != 0, s.sampling_steps > 0),
    )
