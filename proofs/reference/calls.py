"""The induction's transitions, which are the engine's own calls, and what is shown of each.

A fact is about what the call tells the worker and the connector, as an invariant of the search is.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast, get_args

from pagedcheck.proofs.reference.state import GROUPS, WINDOW, RequestState, block_at, holds
from pagedcheck.proofs.reference.system import NAME, System
from pagedcheck.proofs.symbolic.logic import (
    Natural,
    Positive,
    all_of,
    assume,
    choose,
    implies,
    item_at,
    list_of,
    negate,
    run_of,
)
from pagedcheck.proofs.symbolic.theorem import parameters_of
from pagedcheck.reference.request import RequestStatus
from pagedcheck.spec import rules
from pagedcheck.spec.protocols.engine import Step, StepResult, Work
from pagedcheck.spec.protocols.transfers import Allocated, Claimed, HandedOver, Offer, Pull, Tables
from pagedcheck.spec.scenario import STOP_TOKEN

HYPOTHESIS = "the hypothesis"
_LEAST = [
    (name, n) for name, kind in parameters_of(RequestState).items() for n in get_args(kind)[1:]
]
_IN_ORDER = (
    "steps are retired in order, and just those that reach the last known token sample or have"
    " drafts"
)


@dataclass
class _OldestWork:
    num_tokens: int
    num_drafts: int
    admits: bool
    request = NAME

    @property
    def tokens(self) -> Any:
        """A property, so that the run splits only if the engine asks."""
        return [] if self.admits else None


class Calls:
    """Each public method makes one call, with whatever arguments the world around could give."""

    def __init__(self, system: System, status: RequestStatus) -> None:
        self.system, self.engine, self.request = system, system.engine, system.request
        self.before, self.status, self.sizes = system.before, status, system.sizes
        self.facts: dict[str, bool] = defaultdict(lambda: True)
        # What the worker and the connector know.
        self.computed: int | None = self.before.computed
        """None after a failed load."""
        self.drafts_in_flight = self.before.drafts_in_flight
        self.is_loading, self.is_sending = self.before.is_loading, self.before.is_sending
        self.transfers: list[object] = []

    def add(self) -> None:
        before, self.drafts_in_flight = self.before, 0
        assume(all_of(before.emitted == 0, before.hashes == 0))
        self.engine.enter(self.request, self.system.ticket)

    def schedule(self) -> None:
        step = self.engine.schedule()
        self.transfers += step.transfers
        for work in step.work:
            self._check_work(work)

    def propose(self, count: Natural) -> None:
        self.engine.propose({NAME: count})

    def abort(self) -> None:
        self.engine.abort(NAME)

    def reset_cache(self) -> None:
        self.engine.reset_cache(preempt=True)

    def update(
        self,
        has_work: bool,
        tokens: Positive,
        proposed: Natural,
        admits: bool,
        sampled: Natural,
        stop_at: Natural,
        has_loaded: bool,
        has_sent: bool,
        has_failed: bool,
    ) -> None:
        """The oldest step is retired. If it has no work of this request, it has another's."""
        before, result = self.before, StepResult()
        assume(implies(has_loaded, before.is_loading) & implies(has_sent, before.is_sending))
        result.loaded, result.sent = [NAME] * bool(has_loaded), [NAME] * bool(has_sent)
        self.is_loading, self.is_sending = (
            before.is_loading ^ has_loaded,
            before.is_sending ^ has_sent,
        )
        may_fail = self.status is RequestStatus.RUNNING and self.system.leg == "local"
        if (result.loaded or may_fail) and has_failed:
            result.failed_requests, self.computed = [NAME], None
        work = cast(Work, _OldestWork(tokens, proposed, admits))
        if not has_work:
            self.engine.update(Step([Work("another", 0, 1, 0, None)]), result)
            return
        counts = self.status is RequestStatus.RUNNING and bool(before.stale == 0)
        self._assume_oldest(work, sampled, counts)
        stops = choose(stop_at < sampled, 1, 0)
        head = min(stop_at, sampled)
        samples = list_of(head) + run_of(STOP_TOKEN, 0, stops) + list_of(sampled - head - stops)
        result.sampled[NAME] = samples
        outputs = self.engine.update(Step([work]), result)
        if counts and self.computed is not None:
            emitted = sum(len(output.tokens) for output in outputs)
            self.computed -= choose(sampled > 0, proposed + 1 - emitted, 0)
            self.drafts_in_flight -= proposed

    def _assume_oldest(self, work: Work, sampled: int, counts: bool) -> None:
        before, real = self.before, work.num_tokens - work.num_drafts
        assume((real > 0) & (sampled <= work.num_drafts + 1), _IN_ORDER)
        if not counts:
            is_gone = self.status is RequestStatus.FINISHED
            assume(work.num_tokens <= (before.in_flight if is_gone else before.stale))
            return
        later_drafts = before.drafts_in_flight - work.num_drafts
        later_real = before.live - work.num_tokens - later_drafts
        # Each step has a real token, as `_check_work` shows.
        assume(
            all_of(later_drafts >= 0, later_real >= 0, implies(later_drafts > 0, later_real > 0))
        )
        assume(implies(work.num_drafts > 0, sampled > 0))
        assume((sampled > 0) == (before.computed - before.live + real == before.known))

    # What is shown

    def _show(self, fact: str, *claims: bool) -> None:
        self.facts[fact] &= all_of(*claims)

    def _check_work(self, work: Work) -> None:
        sizes, entry, end = self.sizes, self.system.around.entry, work.start + work.num_tokens
        goes_on = self.status is RequestStatus.RUNNING
        self._show(HYPOTHESIS, work.num_drafts >= 0, work.num_drafts < work.num_tokens)
        self._show(HYPOTHESIS, implies(goes_on, work.start == self.before.computed))
        self.computed, self.drafts_in_flight = end, self.drafts_in_flight + work.num_drafts
        self._show("step.within-context", end <= sizes.max_model_len)
        slots = min(end + sizes.draft_slots, sizes.max_model_len)
        for table, told in zip(self.request.tables, work.blocks or (), strict=True):
            had = self.before.held if goes_on else 0
            self._show("step.slots-reserved", had + len(told) >= sizes.blocks_for(slots))
            is_same = item_at(told, entry) == item_at(table, had + entry)
            self._show("ownership.held", had + len(told) == len(table), is_same)

    def _check_connector_calls(self) -> None:
        claim, sizes = None, self.sizes
        for call in self.engine.take_connector_calls():
            if isinstance(call, Claimed) and call.tokens is not None:
                claim, most = call, rules.max_claim(self.before.known, call.local, call.is_async)
                self._show("connector.claim-fits", call.tokens >= 0, call.tokens <= most)
            elif isinstance(call, Allocated) and claim and claim.is_async and call.external:
                self.computed, self.is_loading = claim.local + call.external, True
                self._covers(call.tables, self.computed)
            elif isinstance(call, HandedOver):
                self.is_sending = call.kept
                if self.computed is not None:
                    self._covers(call.tables, self.computed)
                if call.kept and self.system.leg == "prefill":
                    ends = (len(t) == sizes.blocks_for(self.before.stop) for t in call.tables)
                    self._show("transfer.counts-match", *ends)

    def _covers(self, tables: Tables, tokens: int) -> None:
        exact = (len(table) == self.sizes.blocks_for(tokens) for table in tables)
        self._show("transfer.clipped-covers-computed", *exact)

    def _check_transfers(self) -> None:
        """Each side lists the last blocks of the tokens that cross, in order. The prefill node
        lists all that the decode node may need, so pairing from the end pairs equal entries.
        """
        sizes, index, connector = self.sizes, self.system.around.entry, self.engine.connector
        end = sizes.blocks_for(self.before.stop)
        for each in self.transfers + list(connector.take_transfers() if connector else ()):
            for group, blocks in enumerate(each.blocks) if isinstance(each, Offer | Pull) else ():
                first = end - len(blocks)
                needed = sizes.behind_window(self.before.resume_at) if group == WINDOW else 0
                is_right = item_at(blocks, index) == block_at(group, first + index)
                self._show("transfer.counts-match", implies(index < len(blocks), is_right))
                if isinstance(each, Offer):
                    self._show("transfer.counts-match", first <= needed)
                else:
                    is_whole = (
                        len(self.request.tables[group]) == end if self.request.tables else False
                    )
                    self._show("transfer.counts-match", first >= needed, is_whole)

    def _check_references(self, after: RequestState) -> None:
        system, before = self.system, self.before
        for group, listed in zip(GROUPS, system.num_listed(), strict=True):
            references = system.references[group] + system.pool.gained[group]
            self._show("ownership.held", references >= listed)
            self._show("holding.idle-is-empty", references <= listed)
        goes_on = (before.is_loading & after.is_loading) | (before.is_sending & after.is_sending)
        is_intact = (after.held == before.held) & (after.released == before.released)
        is_kept = NAME in self.engine.requests and bool(self.request.tables)
        self._show("ownership.exclusive", not system.pool.has_cached_a_load)
        self._show("ownership.held", implies(goes_on, is_intact))
        is_needed = after.is_loading | (after.is_sending & (before.held > 0))
        self._show("ownership.held", implies(is_needed, is_kept))

    def conclude(self) -> Mapping[str, bool]:
        self._check_connector_calls()
        self._check_transfers()
        status, sizes = self.request.status, self.sizes
        after, is_whole = self.system.read(
            drafts_in_flight=self.drafts_in_flight if status is RequestStatus.RUNNING else 0,
            is_loading=self.is_loading,
            is_sending=self.is_sending,
        )
        self._check_references(after)
        most = rules.num_hashes(after.known, sizes.hash_lookahead, sizes.hash_size)
        self._show("hash.lookahead-known", after.hashes <= most)
        if NAME not in self.engine.requests:
            self._show(HYPOTHESIS, negate(after.is_loading), negate(after.is_sending))
            return self.facts
        in_range = (getattr(after, name) >= least for name, least in _LEAST)
        self._show(HYPOTHESIS, is_whole, *in_range, holds(after, status, self.system.leg, sizes))
        if status in (RequestStatus.RUNNING, RequestStatus.LOADING):
            self._show(HYPOTHESIS, after.computed == self.computed)
        return self.facts
