"""The life of a request around the scheduling pass: arrival, output, transfers and the end."""

from collections import deque
from collections.abc import Mapping, Sequence

from pagedcheck.reference.handoff import Handoff
from pagedcheck.reference.hashing import Hasher
from pagedcheck.reference.limits import beyond_in_a_request
from pagedcheck.reference.request import Request, RequestStatus
from pagedcheck.reference.scheduler import Scheduler
from pagedcheck.reference.sessions import Sessions
from pagedcheck.reference.store import StoreConnector
from pagedcheck.spec import rules
from pagedcheck.spec.config import STORE_CONNECTORS
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import CacheEvent, Leg, Output, Step, StepResult, Traits, Work
from pagedcheck.spec.protocols.reports import Container, EngineReport
from pagedcheck.spec.protocols.transfers import Connector, ConnectorCall, HandedOver
from pagedcheck.spec.scenario import STOP_TOKEN, Arrive, Holding


class ReferenceEngine:
    # Parts are named by class attributes, here and below, so that a mutant can replace one.
    scheduler_type = Scheduler
    hasher_type = Hasher
    handoff_type = Handoff
    store_type = StoreConnector
    sessions_type = Sessions

    def __init__(self, layout: Layout, connector: Connector | None) -> None:
        self.layout = layout
        self.handoff = self.handoff_type(layout) if layout.config.prefill else None
        self.requests: dict[str, Request] = {}
        kind = layout.config.connector and layout.config.connector.kind
        self.store = self.store_type(layout, self.requests) if kind in STORE_CONNECTORS else None
        self.connector = self.handoff or self.store or connector
        self.hasher = self.hasher_type(layout)
        self.scheduler = scheduler = self.scheduler_type(layout, self.connector)
        self.queues, self.admission = scheduler.queues, scheduler.admission
        self.pool = self.blocks = scheduler.blocks
        self.sessions = self.sessions_type(self.queues, self.hasher)
        self.traits = Traits(
            layout.node.steps_in_flight, layout.hash_block_size, layout.lookahead.depth
        )
        self.num_arrivals = 0
        self.newly_finished: set[str] = set()
        self.sending: set[str] = set()
        """Finished requests whose blocks the connector keeps."""
        self.idle_step: object = None
        """A pipeline found nothing to run in this step, and won't before something has happened."""

    # What clients do

    def add(self, arrive: Arrive, leg: Leg, ticket: object) -> None:
        if reason := beyond_in_a_request(arrive):
            raise Unsupported(f"the reference {reason}")
        request = Request(arrive, self._next_arrival(), list(arrive.prompt), leg)
        self.enter(request, ticket)

    def enter(self, request: Request, ticket: object) -> None:
        if self.handoff is not None:
            self.handoff.begin(request, ticket)
        if request.arrive.turns:
            self.sessions.inboxes[request.name] = deque()
        self.hasher.extend(request)
        self.requests[request.name] = request
        self.queues.waiting.append(request)

    def speak(self, arrive: Arrive, turn: Arrive | None) -> None:
        self.sessions.inboxes[arrive.request].append((turn, self._next_arrival()))
        if not self.sessions.take_turn(self.requests[arrive.request]):
            self.abort(arrive.request)

    def _next_arrival(self) -> int:
        self.num_arrivals += 1
        self.idle_step = None
        return self.num_arrivals

    def abort(self, request: str) -> None:
        if (live := self._live(request)) is not None:
            self.finish(live, completed=False)

    def _live(self, name: str) -> Request | None:
        request = self.requests.get(name)
        return None if request is None or request.status is RequestStatus.FINISHED else request

    # What an operator does

    def hold(self, holds: Holding) -> None:
        self.scheduler.holds = holds

    def reset_cache(self, preempt: bool, connector: bool = False) -> bool:
        if connector:
            raise Unsupported("the reference does not reset its connector")
        while preempt and self.queues.running:
            self.queues.preempt(self.queues.running[-1])
        return self.blocks.pool.reset()

    # A step

    def has_work(self) -> bool:
        lingers = any(each.status is RequestStatus.FINISHED for each in self.requests.values())
        has_news = self.newly_finished or self.sessions.refusals or (self.store and self.store.jobs)
        return self.idle_step is None and bool(self.scheduler.has_work() or lingers or has_news)

    def schedule(self) -> Step:
        step = self.scheduler.schedule()
        step.finished, self.newly_finished = self.newly_finished, set()
        if self.layout.encoder_len:
            for work in step.work:
                work.encodes = () if work.tokens is None else (0,)
        if self.handoff is not None:
            for work in step.work:
                tables, end = self.requests[work.request].tables, work.start + work.num_tokens
                self.handoff.computed(work.request, tables, work.start, end)
        if self.connector is not None:
            step.transfers = self.connector.take_transfers()
        if (
            not step.work
            and self.layout.node.pipeline_stages > 1
            and not self.scheduler.awaits_turn()
        ):
            self.idle_step = step.handle = object()
        return step

    def propose(self, num_drafts: Mapping[str, int]) -> None:
        for name, count in num_drafts.items():
            request = self._live(name)
            if request and request.status is RequestStatus.RUNNING and not request.prefilling:
                request.drafts = count

    # Its output

    def update(self, step: Step, result: StepResult) -> list[Output]:
        if step.work or step.handle is self.idle_step:
            self.idle_step = None
        for blocks in self.queues.fences.popleft() if step.work or step.copies else ():
            self.blocks.pool.release(blocks)
        failed, outputs = self.failed_loads(result), []
        for work in step.work:
            if (request := self.requests.get(work.request)) is None:
                continue
            request.in_flight -= work.num_tokens
            if request.status is not RequestStatus.FINISHED and request not in failed:
                outputs.append(self._retire(request, work, result))
        outputs += map(self._recover, failed)
        self._end_transfers(result)
        outputs, self.sessions.refusals = outputs + self.sessions.refusals, []
        return [output for output in outputs if output is not None]

    def _retire(self, request: Request, work: Work, result: StepResult) -> Output | None:
        sampled = result.sampled.get(work.request, [])
        if request.stale:
            request.stale -= work.num_tokens
            if request.drop_stale:
                return None
        else:
            request.load_unconfirmed = False
            if sampled:
                self.roll_back(request, work, sampled)
            elif request.settled == request.stop_prefill_at:
                return self._complete(request, [])
        output = self._emit(request, sampled)
        return self._complete(request, []) if work.request in result.pooled else output

    def roll_back(self, request: Request, work: Work, sampled: list[int]) -> None:
        request.computed = rules.computed_after_verify(
            request.computed, work.num_drafts, len(sampled)
        )
        if self.layout.node.async_steps:
            request.placeholders -= 1 + work.num_drafts
            request.sampling_steps -= 1
        if self.layout.recurrent:
            # The worker saves the state at any block boundary among the tokens that it accepted.
            request.states.update(range(request.settled - len(sampled) + 1, request.settled + 1))
            room = -request.settled % self.layout.scheduler_block_size
            has_crossed = self.layout.node.prefix_cache and work.num_drafts > room
            request.state_is_among_drafts = len(sampled) > 1 or has_crossed

    def _emit(self, request: Request, sampled: list[int]) -> Output | None:
        # The sampler enforces min_tokens by masking, so a stop token here is always a real one.
        left = self.outputs_left(request)
        if STOP_TOKEN in sampled:
            left = min(left, sampled.index(STOP_TOKEN) + 1)
        emitted = sampled[:left]
        request.tokens += emitted
        self.hasher.extend(request)
        if request.status is RequestStatus.RUNNING:
            request.computed -= len(sampled) - len(emitted)
            self.publish_on_append(request)
            if self.store is not None:
                self.store.save(request, self.blocks.pool)
        if not emitted:
            return None
        has_stopped = len(emitted) == left
        return self._complete(request, emitted) if has_stopped else Output(request.name, emitted)

    def outputs_left(self, request: Request) -> int:
        limit = rules.output_limit(
            request.prompt_len, request.max_tokens, self.layout.max_model_len
        )
        return limit - request.emitted

    def publish_on_append(self, request: Request) -> None:
        """So that an abort keeps in the cache what a stop would keep (C6)."""
        self.blocks.publish(request, request.settled)

    # Transfers

    def failed_loads(self, result: StepResult) -> list[Request]:
        """Nothing of a load is cached before it succeeds, so a failure touches one request."""
        return [
            request
            for request in self.queues.waiting + self.queues.running
            if request.name in result.failed_requests
            or any(block in table for block in result.invalid_blocks for table in request.tables)
        ]

    def _recover(self, request: Request) -> Output | None:
        connector = self.layout.config.connector
        if connector is not None and connector.recompute_failures:
            request.has_failed_load = True
            self.queues.preempt(request)
            return None
        request.computed = 0
        self.finish(request, completed=False)
        return Output(request.name, [], "error")

    def _end_transfers(self, result: StepResult) -> None:
        for job in result.jobs:
            assert self.store is not None
            self.store.end_job(job, self.blocks.pool)
        for name in result.loaded:
            self.admission.receiving.remove(name)
            if self.requests[name].status is RequestStatus.LOADING:
                self.requests[name].status = RequestStatus.READY
            self.free_if_unused(self.requests[name])
        for name in result.sent:
            self.sending.remove(name)
            self.free_if_unused(self.requests[name])

    # The end

    def _complete(self, request: Request, tokens: list[int]) -> Output:
        if not (request.name in self.sessions.inboxes and self.sessions.end_turn(request)):
            self.finish(request, completed=True)
        ticket = self.handoff.to_offer.pop(request.name, None) if self.handoff else None
        return Output(request.name, tokens, "done", ticket)

    def finish(self, request: Request, completed: bool) -> None:
        self.queues.remove(request)
        self.sessions.inboxes.pop(request.name, None)
        request.status = RequestStatus.FINISHED
        self.newly_finished.add(request.name)
        if self.connector is not None and self._hand_over(self.connector, request, completed):
            self.sending.add(request.name)
        self.free_if_unused(request)

    def _hand_over(self, connector: Connector, request: Request, completed: bool) -> bool:
        """Whether the connector keeps the blocks. It has no use for those behind a window."""
        if request.name not in self.admission.receiving:
            position = request.computed - request.in_flight
            if completed and self.handoff is not None and request.leg == "prefill":
                position = min(position, self.handoff.to_offer[request.name].resume_at)
            self.blocks.release_passed(request, position)
        tables = self.blocks.clip(request)
        kept = connector.finished(request.name, tables, completed)
        self.admission.connector_calls.append(HandedOver(request.name, tables, kept))
        return kept

    def free_if_unused(self, request: Request) -> None:
        is_transferring = request.name in self.admission.receiving or request.name in self.sending
        if request.status is RequestStatus.FINISHED and not is_transferring:
            self.queues.free(request)
            del self.requests[request.name]

    # What the checks observe

    def hashes(self, request: str) -> list[int]:
        live = self._live(request)
        return live.hashes if live is not None else []

    def hashes_of(self, arrive: Arrive) -> list[int]:
        request = Request(arrive, self.num_arrivals, list(arrive.prompt))
        self.hasher.extend(request)
        return request.hashes

    def take_connector_calls(self) -> list[ConnectorCall]:
        calls, self.admission.connector_calls = self.admission.connector_calls, []
        return calls

    def take_cache_events(self) -> list[CacheEvent]:
        events, self.blocks.pool.events = self.blocks.pool.events, []
        return events

    # What only vLLM has

    def own_loop(self, schedule: object, retire: object) -> None:
        """The simulator's is the only one."""

    def held_media(self) -> int:
        return 0  # Its encoder cache counts no slots.

    def compile_grammar(self, request: str) -> Sequence[int]:
        raise Unsupported("the reference has no structured output")

    def reset_media(self) -> None:
        raise Unsupported("the reference does not reset its encoder cache")

    def take_report(self) -> EngineReport:
        raise Unsupported("the reference makes no reports")

    def containers(self) -> list[Container]:
        raise Unsupported("the reference does not list its containers")
