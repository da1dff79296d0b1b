"""The life of a request around the scheduling pass: arrival, output, transfers and the end."""

from collections.abc import Mapping, Sequence

from pagedcheck.reference.handoff import Handoff
from pagedcheck.reference.hashing import Hasher
from pagedcheck.reference.limits import beyond_in_a_request
from pagedcheck.reference.request import Request, RequestStatus
from pagedcheck.reference.scheduler import Scheduler
from pagedcheck.reference.store import StoreConnector
from pagedcheck.spec import rules
from pagedcheck.spec.config import STORE_CONNECTORS
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import CacheEvent, Leg, Output, Step, StepResult, Traits, Work
from pagedcheck.spec.protocols.reports import Container, EngineReport
from pagedcheck.spec.protocols.transfers import Connector, ConnectorCall, HandedOver
from pagedcheck.spec.scenario import Arrive, Holding


class ReferenceEngine:
    scheduler_type = Scheduler
    hasher_type = Hasher
    handoff_type = Handoff
    store_type = StoreConnector

    def __init__(self, layout: Layout, connector: Connector | None) -> None:
        self.layout = layout
        self.handoff = self.handoff_type(layout) if layout.config.prefill else None
        self.requests: dict[str, Request] = {}
        kind = layout.config.connector and layout.config.connector.kind
        self.store = self.store_type(layout, self.requests) if kind in STORE_CONNECTORS else None
        self.connector = self.handoff or self.store or connector
        self.hasher = self.hasher_type(layout)
        self.scheduler = self.scheduler_type(layout, self.connector)
        self.pool = self.blocks = self.scheduler.blocks
        self.traits = Traits(
            layout.node.steps_in_flight, layout.hash_block_size, layout.lookahead.depth
        )
        self.num_arrivals = 0
        self.newly_finished: set[str] = set()
        # A finished request keeps its blocks while it is in either set.
        self.receiving: set[str] = set()
        self.sending: set[str] = set()

    def add(self, arrive: Arrive, leg: Leg, ticket: object) -> None:
        if reason := beyond_in_a_request(arrive):
            raise Unsupported(f"the reference {reason}")
        max_tokens = 1 if leg == "prefill" else arrive.max_tokens
        request = Request(arrive, self.num_arrivals, list(arrive.prompt), max_tokens)
        self.num_arrivals += 1
        if self.handoff is not None:
            self.handoff.begin(request.name, request.prompt_len, leg, ticket)
            if 0 < (stop := self.handoff.to_offer.get(request.name, 0)) < request.prompt_len:
                request.stop_prefill_at = stop
        self.hasher.extend(request)
        self.requests[request.name] = request
        self.scheduler.waiting.append(request)

    def abort(self, request: str) -> None:
        if (live := self._live(request)) is not None:
            self.finish(live, completed=False)

    def speak(self, arrive: Arrive, turn: Arrive | None) -> None:
        raise Unsupported("the reference has no streaming")

    def compile_grammar(self, request: str) -> Sequence[int]:
        raise Unsupported("the reference has no structured output")

    def hold(self, holds: Holding) -> None:
        raise Unsupported("the reference does not pause")

    def held_media(self) -> int:
        return 0  # Its encoder cache counts no slots.

    def reset_media(self) -> None:
        raise Unsupported("the reference does not reset its encoder cache")

    def take_report(self) -> EngineReport:
        raise Unsupported("the reference makes no reports")

    def containers(self) -> list[Container]:
        raise Unsupported("the reference does not list its containers")

    def _live(self, name: str) -> Request | None:
        request = self.requests.get(name)
        return None if request is None or request.status is RequestStatus.FINISHED else request

    def has_work(self) -> bool:
        return bool(self.requests or self.newly_finished or (self.store and self.store.jobs))

    def own_loop(self, schedule: object, retire: object) -> None:
        """The simulator's is the only one."""

    def schedule(self) -> Step:
        step = self.scheduler.schedule()
        step.finished, self.newly_finished = self.newly_finished, set()
        if self.layout.encoder_len:
            for work in step.work:
                work.encodes = () if work.tokens is None else (0,)
        for request in self.scheduler.loading:
            if request.status is RequestStatus.LOADING:
                self.receiving.add(request.name)
        if self.handoff is not None:
            for work in step.work:
                tables, end = self.requests[work.request].tables, work.start + work.num_tokens
                self.handoff.computed(work.request, tables, work.start, end)
        if self.connector is not None:
            step.transfers = self.connector.take_transfers()
        return step

    def propose(self, num_drafts: Mapping[str, int]) -> None:
        for name, count in num_drafts.items():
            request = self._live(name)
            if request and request.status is RequestStatus.RUNNING and not request.prefilling:
                request.drafts = count

    # A step's output

    def update(self, step: Step, result: StepResult) -> list[Output]:
        if step.work:
            self.blocks.pool.release(self.scheduler.fences.popleft())
        self.blocks.end_copies(step.copies)
        failed, outputs = self.failed_loads(result), []
        for work in step.work:
            if (request := self.requests.get(work.request)) is None:
                continue
            request.in_flight -= work.num_tokens
            if request.status is not RequestStatus.FINISHED and request not in failed:
                outputs.append(self._retire(request, work, result.sampled.get(work.request, [])))
        outputs += map(self._recover, failed)
        for job in result.jobs:
            assert self.store is not None
            self.store.end_job(job, self.blocks.pool)
        for name in result.loaded:
            self.receiving.remove(name)
            if self.requests[name].status is RequestStatus.LOADING:
                self.requests[name].status = RequestStatus.LOADED
            self.free_if_unused(self.requests[name])
        for name in result.sent:
            self.sending.remove(name)
            self.free_if_unused(self.requests[name])
        return [output for output in outputs if output is not None]

    def _retire(self, request: Request, work: Work, sampled: list[int]) -> Output | None:
        if request.stale:
            request.stale -= work.num_tokens
            return None if request.drop_stale else self._emit(request, sampled)
        request.load_unconfirmed = False
        if sampled:
            self.roll_back(request, work, sampled)
        elif request.settled == request.stop_prefill_at:
            return self._complete(request, [])
        return self._emit(request, sampled)

    def roll_back(self, request: Request, work: Work, sampled: list[int]) -> None:
        request.computed = rules.computed_after_verify(
            request.computed, work.num_drafts, len(sampled)
        )
        if self.layout.node.async_steps:
            request.placeholders -= 1 + work.num_drafts
            request.sampling_steps -= 1
        # The worker saves the state at any block boundary among the tokens that it accepted.
        request.states.update(range(request.settled - len(sampled) + 1, request.settled + 1))

    def _emit(self, request: Request, sampled: list[int]) -> Output | None:
        emitted: list[int] = []
        stopped = False
        while len(emitted) < len(sampled) and not stopped:
            emitted.append(sampled[len(emitted)])
            request.tokens.append(emitted[-1])
            stopped = self.has_stopped(request)
        self.hasher.extend(request)
        if request.status is RequestStatus.RUNNING:
            request.computed -= len(sampled) - len(emitted)
            self.publish_on_append(request)
            if self.store is not None:
                self.store.save(request, self.blocks.pool)
        if stopped:
            return self._complete(request, emitted)
        return Output(request.name, emitted) if emitted else None

    def has_stopped(self, request: Request) -> bool:
        return request.has_stopped(self.layout.max_model_len)

    def publish_on_append(self, request: Request) -> None:
        """So that an abort keeps in the cache what a stop would keep (C6)."""
        self.blocks.publish(request, request.settled)

    def failed_loads(self, result: StepResult) -> list[Request]:
        """Nothing of a load is cached before it succeeds, so a failure touches one request."""
        invalid = set(result.invalid_blocks)
        return [
            request
            for request in self.scheduler.loading + self.scheduler.running
            if request.name in result.failed_requests
            or any(not invalid.isdisjoint(table) for table in request.tables)
        ]

    def _recover(self, request: Request) -> Output | None:
        connector = self.layout.config.connector
        if connector is not None and connector.recompute_failures:
            request.has_failed_load = True
            self.restart(request)
            return None
        request.computed = 0
        self.finish(request, completed=False)
        return Output(request.name, [], "error")

    def restart(self, request: Request) -> None:
        if request.status is RequestStatus.RUNNING:
            self.scheduler.preempt(request, drop_output=True)
        else:
            self.scheduler.give_back(request)

    # The end

    def _complete(self, request: Request, tokens: list[int]) -> Output:
        self.finish(request, completed=True)
        ticket = self.handoff.to_offer.pop(request.name, None) if self.handoff else None
        return Output(request.name, tokens, "done", ticket)

    def finish(self, request: Request, completed: bool) -> None:
        scheduler = self.scheduler
        for queue in (scheduler.waiting, scheduler.loading, scheduler.running):
            if request in queue:
                queue.remove(request)
        request.status = RequestStatus.FINISHED
        self.newly_finished.add(request.name)
        if self.connector is not None:
            tables = self.blocks.clip(request)
            kept = self.connector.finished(request.name, tables, completed)
            scheduler.connector_calls.append(HandedOver(request.name, tables, kept))
            if kept:
                self.sending.add(request.name)
        self.free_if_unused(request)

    def free_if_unused(self, request: Request) -> None:
        is_transferring = request.name in self.receiving or request.name in self.sending
        if request.status is RequestStatus.FINISHED and not is_transferring:
            self.scheduler.free(request)
            del self.requests[request.name]

    def reset_cache(self, preempt: bool, connector: bool = False) -> bool:
        if connector:
            raise Unsupported("the reference does not reset its connector")
        while preempt and self.scheduler.running:
            self.scheduler.preempt(self.scheduler.running[-1], drop_output=True)
        return self.blocks.pool.reset()

    # What the checks observe

    def hashes(self, request: str) -> list[int]:
        live = self._live(request)
        return live.hashes if live is not None else []

    def hashes_of(self, arrive: Arrive) -> list[int]:
        request = Request(arrive, self.num_arrivals, list(arrive.prompt), arrive.max_tokens)
        self.hasher.extend(request)
        return request.hashes

    def take_connector_calls(self) -> list[ConnectorCall]:
        calls, self.scheduler.connector_calls = self.scheduler.connector_calls, []
        return calls

    def take_cache_events(self) -> list[CacheEvent]:
        events, self.blocks.pool.events = self.blocks.pool.events, []
        return events
