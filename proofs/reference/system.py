"""The reference's own engine, put into a state whose numbers may be symbolic, and read back."""

from collections import deque
from copy import copy
from dataclasses import fields, replace
from functools import cache, partial
from itertools import takewhile
from types import SimpleNamespace
from typing import Any, cast

from pagedcheck.proofs.reference.stand_ins import (
    ArbitraryConnector,
    CountingPool,
    Surroundings,
    with_stand_ins,
)
from pagedcheck.proofs.reference.state import (
    GROUPS,
    WINDOW,
    RequestState,
    Sizes,
    block_at,
    tables_of,
)
from pagedcheck.proofs.symbolic.logic import all_of, item_at, list_of, run_of
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.handoff import Ticket
from pagedcheck.reference.request import Request, RequestStatus
from pagedcheck.spec.config import CacheGroup, Config, ConnectorConfig, NodeConfig
from pagedcheck.spec.drafters import Lookahead
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.protocols.engine import Leg
from pagedcheck.spec.scenario import Arrive

NAME = "a"
_OF_REQUEST = [
    each.name for each in takewhile(lambda f: f.name != "prompt_len", fields(RequestState))
]


class Undescribed(Exception):
    """The engine keeps state of which the induction's hypothesis says nothing."""


def _layout(sizes: Sizes, around: Surroundings, leg: Leg) -> Layout:
    node = NodeConfig(
        num_blocks=1,
        token_budget=around.budget,
        max_requests=1,
        prefix_cache=True,
        chunked_prefill=True,
        async_steps=sizes.async_steps,
        pipeline_stages=sizes.pipeline_stages,
        num_drafts=sizes.num_drafts,
        admit_whole_prompt=False,
    )
    size = sizes.block_size
    groups = CacheGroup("full", size), CacheGroup("sliding-window", size, sizes.window)
    kind: Any = "simulated" if leg == "local" else "nixl-pull"
    connector = ConnectorConfig(kind, recompute_failures=around.recomputes)
    config = Config(
        sizes.max_model_len, groups, node, node if leg != "local" else None, None, connector
    )
    ahead = sizes.draft_slots, sizes.draft_reads, sizes.hash_lookahead, True, sizes.draft_inputs
    # A real `Layout` would derive these sizes, and here each is free.
    layout = SimpleNamespace(
        config=config,
        node=node,
        groups=groups,
        role="kv_producer" if leg == "prefill" else "kv_consumer",
        max_model_len=sizes.max_model_len,
        lookahead=Lookahead(*ahead),
        hash_block_size=sizes.hash_size,
        scheduler_block_size=size,
        recurrent=False,
        partial_hits=False,
        encoder_len=0,
    )
    return cast(Layout, layout)


def _parts(engine: ReferenceEngine) -> list[object]:
    parts = engine, engine.scheduler, engine.queues, engine.admission, engine.hasher, engine.blocks
    return [*parts, *engine.blocks.caches, *filter(None, [engine.handoff])]


@cache
def _described() -> set[str]:
    node, groups = NodeConfig(1, 1, 1), (CacheGroup("full", 1),)
    engine = ReferenceEngine(Layout(Config(2, groups, node, node), "main"), None)
    return {name for part in _parts(engine) for name in vars(part)}


class System:
    def __init__(
        self,
        engine_type: type,
        leg: Leg,
        sizes: Sizes,
        around: Surroundings,
        state: RequestState,
    ) -> None:
        self.leg, self.sizes, self.around, self.before = leg, sizes, around, state
        layout, connector = _layout(sizes, around, leg), ArbitraryConnector(around)
        self.engine = engine = with_stand_ins(engine_type)(layout, connector)
        engine.scheduler.is_stalled = around.is_stalled
        self.pool = cast(CountingPool, engine.blocks.pool)
        self.pool.around = around
        for each in engine.blocks.caches:
            own = cast(Any, each).pool = copy(self.pool)
            own.table = partial(self._table, each.index)
        arrive = Arrive(NAME, list_of(state.prompt_len), state.max_tokens)
        self.request = Request(arrive, 0, list_of(state.known), leg, hashes=list_of(state.hashes))
        self.ticket = Ticket(state.stop, state.resume_at)
        self.references = [0, 0]

    def _table(self, group: int) -> tuple[int, Any]:
        return group, self.request.tables[group]

    def put(self, status: RequestStatus) -> None:
        """Give the engine the request, in the state before the call."""
        engine, request, state = self.engine, self.request, self.before
        for name in _OF_REQUEST:
            setattr(request, name, getattr(state, name))
        request.status, request.has_row = status, status is RequestStatus.RUNNING
        engine.requests[NAME] = request
        if status is not RequestStatus.FINISHED:
            (engine.queues.running if request.has_row else engine.queues.waiting).append(request)
        if status is not RequestStatus.WAITING:
            request.tables = tables_of(state.held, state.released)
            engine.blocks.holders[NAME] = request
        if state.is_loading:
            engine.admission.receiving.add(NAME)
        if state.is_sending:
            engine.sending.add(NAME)
        if engine.handoff is not None and self.leg == "prefill":
            engine.handoff.to_offer[NAME] = self.ticket
            if status is not RequestStatus.FINISHED and state.stops_short:
                request.stop_prefill_at = state.stop
        elif engine.handoff is not None and state.awaits_pull:
            engine.handoff.to_pull[NAME] = self.ticket
        fenced = (run_of(block_at(g, self.around.entry), 0, self.around.fenced) for g in GROUPS)
        engine.queues.fences = deque([list(fenced), []])
        self.references = self.num_listed()

    def num_listed(self) -> list[int]:
        """How often the engine lists each block at the one entry, as the request's to give back."""
        tables = self.request.tables if NAME in self.engine.requests else []
        lists = [*tables, *(blocks for fence in self.engine.queues.fences for blocks in fence)]
        blocks = [block_at(group, self.around.entry) for group in GROUPS]
        return [sum(each.count(block) for each in lists) for block in blocks]

    def read(self, **told: Any) -> tuple[RequestState, bool]:
        """The state now, given what the worker has been told. And whether that is all of it:
        whether `put` would make this engine from it.
        """
        engine, request, handoff = self.engine, self.request, self.engine.handoff
        if extra := {name for part in _parts(engine) for name in vars(part)} - _described():
            raise Undescribed(f"the induction says nothing of {', '.join(sorted(extra))}")
        tables = request.tables or tables_of(0, 0)
        offered = handoff and handoff.to_offer.get(NAME)
        state = replace(
            self.before,
            **{name: getattr(request, name) for name in _OF_REQUEST},
            max_tokens=request.max_tokens,
            emitted=request.emitted,
            hashes=len(request.hashes),
            held=len(tables[WINDOW]),
            released=tables[WINDOW].count(NULL_BLOCK),
            stop=offered.tokens if offered else self.before.stop,
            awaits_pull=handoff is not None and NAME in handoff.to_pull,
            **told,
        )
        entry, status = self.around.entry, request.status
        pairs = zip(tables, tables_of(state.held, state.released), strict=True)
        is_running, is_finished = status is RequestStatus.RUNNING, status is RequestStatus.FINISHED
        stops_short = request.stop_prefill_at is not None
        return state, all_of(
            *((len(a) == len(b)) & (item_at(a, entry) == item_at(b, entry)) for a, b in pairs),
            is_finished or bool(request.tables) == (status is not RequestStatus.WAITING),
            is_finished or request.has_row == is_running,
            engine.queues.running == [request] * is_running,
            engine.queues.waiting == [request] * (not (is_running or is_finished)),
            state.is_loading == (NAME in engine.admission.receiving),
            state.is_sending == (NAME in engine.sending),
            request.prompt_len == state.prompt_len,
            is_finished or stops_short == ((self.leg == "prefill") & state.stops_short),
            request.stop_prefill_at == state.stop if stops_short else True,
            offered.resume_at == state.resume_at if offered else True,
        )
