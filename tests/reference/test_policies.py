"""Variants of the reference that differ from it only in policy. No invariant may object to them."""

from collections import Counter
from contextlib import suppress

import pytest
from msgspec.structs import replace
from scenarios import arrive, node, scenario

from pagedcheck.properties.generate.plan import Plan
from pagedcheck.reference.admission import Admissions
from pagedcheck.reference.batch import StepBuilder
from pagedcheck.reference.caches.attention import SlidingWindowCache
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.manager import BlockManager
from pagedcheck.reference.mutants.registry import backend_with
from pagedcheck.reference.request import RequestStatus
from pagedcheck.reference.scheduler import Scheduler
from pagedcheck.simulator.world import play
from pagedcheck.spec.config import ConnectorConfig
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.protocols.transfers import Fetch
from pagedcheck.spec.scenario import Abort, Arrive, Tick

USES = Counter()
"""How often a variant has departed from the reference."""


# Reserves


class SpareBlocksAhead(StepBuilder):
    def span(self, chunk):
        span, layout = super().span(chunk), self.layout
        size = max(group.block_size for group in layout.groups if group.follows_tokens)
        slots = min(span.slots + 4 * size, layout.max_model_len)
        # Loaded requests can't be preempted. One that insisted on its reserve could wait for ever.
        if self.blocks.num_free() * size < slots and layout.config.connector:
            return span
        USES[type(self)] += slots > span.slots
        return span._replace(slots=slots)


class WindowLingers(SlidingWindowCache):
    def release_passed(self, request, position):
        USES[type(self)] += self.group.first_block(position) > 0
        lag = 2 * self.block_size - self.layout.lookahead.provisional
        super().release_passed(request, position - lag)


class HeadroomAtAdmission(Admissions):
    def fits(self, request, tables, span, room):
        fits = super().fits(request, tables, span, room - 3 * bool(self.queues.running))
        USES[type(self)] += fits != super().fits(request, tables, span, room)
        return fits


class SetsBlocksAside(BlockManager):
    def __init__(self, layout):
        super().__init__(layout)
        USES[type(self)] += 1
        self.reserve = [self.pool.take() for _ in range(3)]


# Loads that are given back


class ThinksTwice(Admissions):
    """Takes the blocks for each request's first load, and gives them back in the same pass."""

    def __init__(self, queues, connector):
        super().__init__(queues, connector)
        self.tried = set()

    def start_load(self, batch, request, hit, external):
        started = super().start_load(batch, request, hit, external)
        if started and request.name not in self.tried:
            USES[type(self)] += 1
            self.tried.add(request.name)
            self.give_back(request)
            self.cancel(request, hit.tokens + external)
        return started

    def give_back(self, request):
        self.receiving.remove(request.name)
        self.queues.preempt(request)

    def cancel(self, request, tokens):
        self.connector.transfers.pop()
        self.connector.available[request.name] = tokens * (len(self.tried) % 2)


class ThinksTwiceInSilence(ThinksTwice):
    """As if the connector had never been told."""

    def give_back(self, request):
        # The cached blocks that it evicted are reused last, so no step soon shows that they were.
        request.tables = [table[::-1] for table in request.tables]
        super().give_back(request)

    def cancel(self, request, tokens):
        super().cancel(request, tokens)
        self.connector_calls.pop()


class PutsLoadsOff(ReferenceEngine):
    """Its connector starts a load a step late, and an abort before that cancels it."""

    put_off = ()

    def schedule(self):
        step = super().schedule()
        loads = [each for each in step.transfers if isinstance(each, Fetch) and not each.sync]
        step.transfers = [*self.put_off, *(each for each in step.transfers if each not in loads)]
        self.put_off = loads
        return step

    def finish(self, request, completed):
        if any(load.request == request.name for load in self.put_off):
            USES[type(self)] += 1
            self.put_off = [load for load in self.put_off if load.request != request.name]
            self.admission.receiving.remove(request.name)
            request.computed = 0
        super().finish(request, completed)


class DropsLoadedBlocks(Admissions):
    """A request that has loaded, and finds no row, is no better than any other victim."""

    def scan(self, batch, waiting, defers_prefills):
        for request in waiting:
            if request.status is RequestStatus.READY and not self.has_row_for(request):
                USES[type(self)] += 1
                request.has_failed_load = True  # So that it computes them next time.
                self.queues.preempt(request)
        super().scan(batch, waiting, defers_prefills)


# Other choices


class PreemptsForARow(Scheduler):
    def schedule(self):
        running, waiting = self.queues.running, self.queues.waiting
        if waiting and not self.admission.has_row_for(waiting[0]):
            victim = running[-1]
            if waiting[0].order > victim.order and victim.in_flight:
                self.queues.preempt(victim)
                waiting.append(waiting.pop(0))
        return super().schedule()


class BacksOffAfterARejection(ReferenceEngine):
    gave_up = frozenset()

    def roll_back(self, request, work, sampled):
        super().roll_back(request, work, sampled)
        if work.tokens is None and len(sampled) <= work.num_drafts:
            USES[type(self)] += 1
            self.gave_up |= {request.name}

    def propose(self, num_drafts):
        super().propose({name: n for name, n in num_drafts.items() if name not in self.gave_up})


def with_room(case, blocks):
    """A start-up check must count a reserve, or the longest request would never fit."""
    nodes = {
        name: replace(each, num_blocks=each.num_blocks + blocks * len(case.config.groups))
        for name, each in case.config.nodes.items()
    }
    return replace(case, config=replace(case.config, **nodes))


def symptoms(case, variant):
    return [violation.symptom for violation in play(case, backend_with(variant)).violations]


EPISODES = 60
LOADS = "connector prefix-cache async spec"


@pytest.mark.parametrize(
    ("variant", "features", "room"),
    [
        (SpareBlocksAhead, "prefix-cache chunked-prefill async spec pd connector offloading", 0),
        (SpareBlocksAhead, "prefix-cache spec sliding-window chunked-local mamba", 12),
        (WindowLingers, "sliding-window prefix-cache chunked-prefill spec pd", 2),
        (HeadroomAtAdmission, "prefix-cache chunked-prefill connector", 0),
        (SetsBlocksAside, "prefix-cache async spec pd", 3),
        (ThinksTwice, LOADS, 0),
        (ThinksTwiceInSilence, LOADS, 0),
        (PutsLoadsOff, LOADS, 0),
        (DropsLoadedBlocks, LOADS, 0),
        (BacksOffAfterARejection, "spec", 0),
    ],
)
def test_the_search_finds_nothing(variant, features, room):
    plan, broken = Plan(0, tuple(features.split())), {}
    USES.clear()
    for index in range(EPISODES):
        case = with_room(plan.episode(index), room)
        if case.config.max_model_len < 100:  # Production sizes would take most of the time.
            with suppress(Unsupported):
                broken |= dict.fromkeys(symptoms(case, variant), index)
    assert broken == {}
    assert USES[variant]


def test_a_reserve_that_starves_the_longest_request_is_a_hang():
    case = scenario(arrive("a", 31), main=node(num_blocks=10))
    assert symptoms(case, Scheduler) == []
    assert symptoms(case, SetsBlocksAside) == [("progress.finishes", "not admitted")]


def test_a_load_that_is_given_back_may_evict_unseen():
    other = Arrive("b", (1,) * 31, external_tokens=28)
    events = arrive("a", 9), Tick(2), other, Tick(), Abort("b"), arrive("c", 9)
    main = node(num_blocks=9, prefix_cache=True)
    case = scenario(*events, main=main, connector=ConnectorConfig("simulated"))
    USES.clear()
    assert symptoms(case, ThinksTwiceInSilence) == []
    assert USES[ThinksTwiceInSilence]


def test_a_victim_may_give_up_its_row_before_its_blocks():
    events = arrive("a", 4, max_tokens=4), Tick(), arrive("b", 4)
    main = node(max_requests=1, async_steps=True)
    case = scenario(*events, main=main, connector=ConnectorConfig("simulated"))
    outcome = play(case, backend_with(PreemptsForARow))
    assert outcome.violations == []
    assert outcome.situations["preemption under a queued step"]
