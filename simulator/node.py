"""One engine with its worker and its step queue. `tick` mirrors vLLM's engine loop."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import astuple

from pagedcheck.simulator.bookkeeper import Bookkeeper
from pagedcheck.simulator.connector import SimulatedConnector
from pagedcheck.simulator.hooks import start_observers
from pagedcheck.simulator.host import WorkerHost
from pagedcheck.simulator.journal import Journal
from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.ledger import InFlightStep, RequestRecord
from pagedcheck.spec.observations.log import EpisodeLog
from pagedcheck.spec.oracle import Oracle, TokenSequence
from pagedcheck.spec.protocols.backend import Backend
from pagedcheck.spec.protocols.engine import Leg, Output
from pagedcheck.spec.protocols.network import Network
from pagedcheck.spec.protocols.transfers import Allocated, Claimed, HandedOver
from pagedcheck.spec.protocols.worker import Pending
from pagedcheck.spec.scenario import Arrive, Holding, ResetCache


class Node:
    def __init__(
        self,
        layout: Layout,
        backend: Backend,
        observers: Sequence[type[Observer]],
        oracle: Oracle,
        network: Network,
        log: EpisodeLog,
        journal: Journal | None,
    ) -> None:
        self.network, self.log, self.journal = network, log, journal
        connector, self.simulated = layout.config.connector, None
        if connector is not None and connector.kind == "simulated" and not connector.real_workers:
            self.simulated = SimulatedConnector(layout, connector)
        self.engine = backend.build(layout, self.simulated)
        self.layout = layout = self.engine.layout
        if self.simulated is not None:
            self.simulated.layout = layout
        self.ledger = Bookkeeper(layout, oracle, log.saw)
        self.ledger.set_aside = layout.node.num_blocks - 1 - self.engine.pool.num_free()
        self.host = WorkerHost(self)
        self.worker = backend.worker(self.engine, self.host)
        self.hooks = start_observers(
            observers,
            config=layout.config,
            node=layout.node,
            layout=layout,
            ledger=self.ledger,
            engine=self.engine,
            memory=self.worker.memory,
            oracle=oracle,
            _episode=log,
            _node_name=layout.name,
        )
        self.own_loop = self.engine.own_loop(
            self._schedule, lambda: self._retire(self.ledger.queue[0])
        )
        self.on_finish: Callable[[Output], None] | None = None
        self.aborts_mid_step: list[str] = []
        self.num_hashes: dict[TokenSequence, int] = {}
        self.num_steps = self.num_busy_steps = 0
        self.progress = 0
        """Goes up with each token that a request computes or emits for the first time, and when its
        first transfer ends: requests may time out one after another."""
        self._transferred: set[str] = set()

    def tell(self, hook: str, *observation: object) -> None:
        for method in self.hooks[hook]:
            method(*observation)

    @property
    def is_asleep(self) -> bool:
        pending = self.ledger.num_unfinished or self.ledger.queue or self.worker.has_reports
        return not pending and not self.engine.has_work()

    # What clients do

    def add(self, arrive: Arrive, leg: Leg, ticket: object = None) -> None:
        request = self.ledger.add(arrive, leg)
        if self.simulated is not None:
            self.simulated.expect(arrive)
        self.engine.add(arrive, leg, ticket)
        if arrive.grammar:
            self.host.send(Pending(f"grammar of {request.name!r}", partial(self._compile, request)))

    def _compile(self, request: RequestRecord) -> None:
        self.log.saw("grammar compiled")
        request.grammar_tokens = self.engine.compile_grammar(request.name)

    def speak(self, name: str) -> None:
        request = self.ledger.requests.get(name)
        if request and request.session and request.session.unsent and not request.finished:
            self.engine.speak(request.session.arrive, request.session.send())
            self.ledger.take_turn(request)
            if request.finished:
                self._read_connector_calls()
                self._let_go(request)

    def hold(self, holds: Holding) -> None:
        if holds != "nothing":
            self.log.saw("pause")
        if holds != self.ledger.holds:
            self.ledger.holds = holds
            self.engine.hold(holds)

    def abort(self, name: str) -> None:
        if (request := self.ledger.requests.get(name)) and not request.finished:
            self.log.saw("abort during a load" if request.loading else "abort")
            self.engine.abort(name)
            self.ledger.finish(request)
            self._read_connector_calls()
            self._let_go(request)

    def reset_cache(self, reset: ResetCache) -> None:
        # As after an update of the weights, for which most callers first let the engine run dry.
        is_idle = self.is_asleep and not self.network.in_flight
        connector = reset.connector and (is_idle or reset.while_busy)
        succeeded = self.engine.reset_cache(reset.preempt, connector)
        self.ledger.store_was_reset |= connector
        if connector and succeeded:
            self.log.saw("store reset")
            if self.engine.traits.resets_store and is_idle:  # A load in flight still reads it.
                self.worker.clear_store()
        for request in self.ledger.requests.values():
            # A reset that fails, because blocks are held, wipes the store all the same.
            request.source_is_lost |= connector and self.engine.traits.resets_store
            if reset.preempt and request.running:
                self._evict(request)
        if succeeded:
            self.log.saw("cache reset")
            self.tell("on_reset")

    def reset_media(self) -> None:
        if self.layout.config.max_media and not self.ledger.num_unfinished:
            self.engine.reset_media()
            self.log.saw("media reset")
            self.ledger.media.clear()
            if self.layout.config.encoder_connector:
                self.tell("on_media_events", self.engine.take_report().media_events)

    # The engine loop

    def tick(self, force: bool = False) -> None:
        """`force` schedules a step even if the engine would sleep, as a new arrival would."""
        if self.own_loop is not None:
            self.own_loop()
            return
        queue, node = self.ledger.queue, self.layout.node
        step = self._schedule() if force or self.engine.has_work() else None
        queue_has_room = len(queue) < self.engine.traits.steps_in_flight
        keeps_filling = step and queue_has_room and (step.work or self.engine.has_work())
        if queue and not keeps_filling:
            # A step runs as late as it can, so that every transfer has had its chance to race it.
            self._retire(queue[0])
        if step and step.work and node.num_drafts and not node.async_steps:
            self._propose(step)

    def _schedule(self) -> InFlightStep:
        self.num_steps += 1
        ledger, hooks = self.ledger, self.hooks
        step = InFlightStep(*astuple(self.engine.schedule()))
        step.number = self.num_steps
        self.log.unread = step.unread or self.log.unread
        if self.journal is not None:
            self.journal.scheduled(self.layout.name, step)
        for name in sorted(step.preempted):
            request = ledger.requests[name]
            if request.running or request.has_earlier_turn:
                ledger.note_preemption(request, step)
                self.tell("on_preempt", request)
                self._evict(request)
        ledger.rows.difference_update(step.finished, step.preempted)
        ledger.queue.append(step)
        ledger.note_started_loads(step)
        self._read_connector_calls()
        for name in sorted(ledger.parked):
            self._note_given_back(ledger.requests[name], step)
        memory = step.zero or step.copies or step.checkpoints or step.transfers or step.async_loads
        media = step.dropped_media or step.loaded_media or step.media_inputs
        step.is_empty = not (step.work or step.preempted or step.sync_loads or memory or media)
        if not step.is_empty:
            self.tell("before_step", step)
        ledger.book(step)
        self.num_busy_steps += bool(step.work)
        for chunk in step.chunks:
            for hook in hooks["on_chunk"]:
                hook(chunk)
            if chunk.work.tokens is not None:
                self.tell("on_admission", chunk)
        if self.layout.encoder_budget:  # Only now: a malformed chunk may name any item.
            ledger.book_media(step)
        for hook in hooks["on_step if empty" if step.is_empty else "on_step"]:
            hook(step)
        self.worker.submit(step, [chunk.sequence for chunk in step.chunks])
        return step

    def _retire(self, step: InFlightStep) -> None:
        ledger, journal, config = self.ledger, self.journal, self.layout.config
        if journal is not None:
            journal.running(self.layout.name, step)
        step.result = result = self.worker.run()
        ledger.queue.popleft()
        if config.has_real_workers:
            for request in ledger.note_reports(step):
                self.tell("on_failed_load", request)
        if result.loaded:
            ledger.note_result(result)
        while self.aborts_mid_step:
            self.abort(self.aborts_mid_step.pop(0))
        if journal is not None:
            journal.ran(result)
        outputs = self.engine.update(step, result)
        if journal is not None:
            journal.emitted(outputs)
        for chunk in step.chunks:
            ledger.settle(chunk)
            if chunk.computed > chunk.request.furthest:
                chunk.request.furthest = chunk.computed
                self.progress += 1
        ended = [output.request for output in outputs if self._deliver(output)]
        if step.work and (self.layout.node.prefix_cache or config.connector is not None):
            self._read_hashes(step)
        if self.layout.node.stats or config.encoder_connector:
            step.report = self.engine.take_report()
            self.tell("on_media_events", step.report.media_events)
        if self.layout.node.kv_events:
            step.cache_events = self.engine.take_cache_events()
        for hook in self.hooks["on_retire if empty" if step.is_empty else "on_retire"]:
            hook(step)
        self._read_connector_calls()
        for name in result.loaded:
            ledger.end_load(ledger.requests[name])
        for name in result.sent:
            ledger.requests[name].sending = False
        for name in (*result.loaded, *result.sent):
            self.progress += name not in self._transferred
            self._transferred.add(name)
        for name in (*ended, *result.loaded, *result.sent):
            self._let_go(ledger.requests[name])

    def _deliver(self, output: Output) -> bool:
        """Whether its request has ended with it."""
        request, is_done = self.ledger.requests[output.request], output.finish == "done"
        if request.session and request.session.refusals_due and is_done and not output.tokens:
            request.session.refusals_due -= 1
            return False
        for hook in self.hooks["on_output"]:
            hook(output)
        request.emitted += len(output.tokens)
        self.progress += 1
        if is_done and request.sequence.ends_by != "length":
            self.log.saw(f"end by {request.sequence.ends_by}")
        if is_done and request.session is not None:
            self.ledger.end_turn(request)
        elif output.finish is not None:
            self.ledger.finish(request)
            if self.on_finish is not None:
                self.on_finish(output)
        return request.finished

    def _propose(self, step: InFlightStep) -> None:
        most = self.layout.node.num_drafts if step.max_drafts is None else step.max_drafts
        counts = {work.request: 0 if step.skip_drafts else most for work in step.work}
        for request in (chunk.request for chunk in step.chunks if not self.layout.lookahead.slots):
            if plan := request.sequence.arrive.proposes:
                found = plan[request.num_proposals % len(plan)]
                counts[request.name] = min(found, counts[request.name])
                request.num_proposals += 1
        self.engine.propose(counts)

    # Bookkeeping

    def _read_hashes(self, step: InFlightStep) -> None:
        for chunk in step.chunks:
            request = chunk.request
            hashes, old = self.engine.hashes(request.name), self.num_hashes.get(request.sequence, 0)
            if len(hashes) > old:
                self.num_hashes[request.sequence] = len(hashes)
                self.tell("on_hashes", request, hashes, old)

    def _read_connector_calls(self) -> None:
        for call in self.engine.take_connector_calls() if self.layout.config.connector else ():
            request = self.ledger.requests[call.request]
            if isinstance(call, Claimed):
                # Only a request without a load is looked up.
                if request.loading and request.name in self.ledger.parked:
                    self._give_back(request)
                self.ledger.claims[call.request] = call
                if call.tokens is None:
                    self.log.saw("deferred lookup")
            elif isinstance(call, Allocated) and call.external:
                self.ledger.start_load(request, call)
            elif isinstance(call, HandedOver) and request.loading:
                self._note_given_back(request)
            if self.journal is not None:
                self.journal.connector_call(call)
            self.tell("on_connector_call", request, call)
            if isinstance(call, HandedOver) and call.kept:
                request.sending = True
                if not request.loading:  # A send needs only what was handed over.
                    self.ledger.keep_only(request, call.tables)

    def _note_given_back(self, request: RequestRecord, step: InFlightStep | None = None) -> None:
        """No step has to say that a waiting request has lost its blocks, so ask the pool."""
        if request.name not in self.ledger.parked or request.sending:
            return
        # One that runs instead of loading, or was preempted, may have new blocks already.
        runs = step is not None and any(work.request == request.name for work in step.work)
        # A reset preempts between steps, so a load that this step starts has come after it.
        preempted = step and request.name in step.preempted and request not in step.async_loads
        starts_over = (runs and request.loading) or preempted
        if starts_over or not any(self.engine.pool.tables(request.name)):
            self._give_back(request)

    def _give_back(self, request: RequestRecord) -> None:
        self.ledger.give_back_load(request)
        self._evict(request)

    def _let_go(self, request: RequestRecord) -> None:
        """Drop the tables of a request that has no more use for them."""
        if request.loading or request.sending:
            self.tell("on_linger", request)
        elif request.finished or (request.load_failed and not request.running):
            self._evict(request)

    def _evict(self, request: RequestRecord) -> None:
        self.tell("on_release", request)
        self.ledger.evict(request)
