"""One engine with its worker and its step queue. The loop mirrors vLLM's `EngineCore`."""

from collections.abc import Callable, Sequence
from functools import partial

from pagedcheck.simulator.checks.base import Check, Checks
from pagedcheck.simulator.connector import SimulatedConnector
from pagedcheck.simulator.courier import Courier
from pagedcheck.simulator.journal import Journal
from pagedcheck.simulator.ledger import Launch, Ledger, Tenant
from pagedcheck.simulator.network import InFlight, Network
from pagedcheck.simulator.observer import Observer
from pagedcheck.simulator.worker import Worker
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Backend, Leg, Output, Step, StepResult
from pagedcheck.spec.protocols.transfers import Allocated, Claimed
from pagedcheck.spec.scenario import Arrive, Holding, ResetCache


class Node:
    def __init__(
        self,
        layout: Layout,
        backend: Backend,
        network: Network,
        observer: Observer,
        check_types: Sequence[type[Check]],
        journal: Journal | None,
    ) -> None:
        self.observer = observer
        self.journal = journal
        connector = layout.config.connector
        self.has_connector = connector is not None
        self.has_reports = layout.node.stats or layout.config.encoder_connector
        self.simulated = None
        if connector is not None and connector.kind == "simulated":
            self.simulated = SimulatedConnector(layout, connector)
        self.engine = backend.build(layout, self.simulated)
        self.layout = layout = self.engine.layout
        if self.simulated is not None:
            self.simulated.layout = layout
        self.worker = Worker(layout, observer)
        self.ledger = Ledger(layout, observer, self.worker.memory)
        self.courier = Courier(self.ledger, self.worker, self.engine.traits, network)
        self.checks = Checks(check_types, self.ledger, self.engine)
        self.on_launch: Callable[[Launch], None] | None = None
        self.on_finish: Callable[[Output], None] | None = None
        self.aborts_mid_step: list[str] = []
        self.claims: dict[str, Claimed] = {}
        self.num_steps = 0
        self.num_busy_steps = 0
        self.progress = 0
        """Goes up with each token that a request computes or emits for the first time."""

    def take_focus(self) -> None:
        """Violations from now on belong to this node."""
        self.observer.node = self.layout.name

    # What clients do

    def add(self, arrive: Arrive, leg: Leg, ticket: object = None) -> None:
        self.take_focus()
        tenant = self.ledger.add(arrive, leg)
        if self.simulated is not None:
            self.simulated.expect(arrive)
        self.engine.add(arrive, leg, ticket)
        if arrive.grammar:
            label, land = f"grammar of {arrive.request!r}", partial(self._compile, tenant)
            self.courier.network.send(InFlight(self.layout.name, label, land))

    def _compile(self, tenant: Tenant) -> None:
        self.observer.saw("grammar compiled")
        tenant.grammar_tokens = self.engine.compile_grammar(tenant.name)

    def speak(self, request: str) -> None:
        tenant = self.ledger.tenants.get(request)
        if tenant is None or tenant.finished or not (tenant.session and tenant.session.unsent):
            return
        self.take_focus()
        self.engine.speak(tenant.session.arrive, tenant.session.send())
        self.ledger.take_turn(tenant)
        if tenant.finished:
            self._read_connector_calls()
            self._let_go(tenant)

    def hold(self, holds: Holding) -> None:
        self.take_focus()
        if holds != "nothing":
            self.observer.saw("pause")
        if holds != self.ledger.holds:
            self.ledger.holds = holds
            self.engine.hold(holds)

    def abort(self, request: str) -> None:
        tenant = self.ledger.tenants.get(request)
        if tenant is None or tenant.finished:
            return
        self.take_focus()
        self.observer.saw("abort during a load" if tenant.loading else "abort")
        self.engine.abort(request)
        self.ledger.finish(tenant)
        self._read_connector_calls()
        self._let_go(tenant)

    def reset_cache(self, reset: ResetCache) -> None:
        self.take_focus()
        # As after an update of the weights, for which most callers first let the engine run dry.
        is_idle = self.is_asleep and not self.courier.network.in_flight
        connector = reset.connector and (is_idle or reset.while_busy)
        succeeded = self.engine.reset_cache(reset.preempt, connector)
        self.ledger.store_was_reset |= connector
        if connector and succeeded:
            self.observer.saw("store reset")
            if self.engine.traits.resets_store and is_idle:  # A load in flight still reads it.
                self.courier.store.clear()
        if reset.preempt:
            for tenant in self.ledger.tenants.values():
                if tenant.running:
                    self._evict(tenant)
        if succeeded:
            self.observer.saw("cache reset")
            for hook in self.checks.on_reset:
                hook()

    def reset_media(self) -> None:
        if self.layout.config.max_media and not self.ledger.num_unfinished:
            self.take_focus()
            self.engine.reset_media()
            for hook in self.checks.on_media_reset:
                hook()

    # The engine loop

    def tick(self, force: bool = False) -> None:
        """`force` schedules a step even if the engine would sleep, as a new arrival would."""
        queue, launch = self.ledger.queue, None
        if force or self.engine.has_work():
            launch = self._launch()
        queue_has_room = len(queue) < self.engine.traits.steps_in_flight
        keeps_filling = launch and queue_has_room and (launch.jobs or self.engine.has_work())
        if queue and not keeps_filling:
            self._retire()
        node = self.layout.node
        if launch and launch.jobs and node.num_drafts and not node.async_steps:
            self._propose(launch)

    def _launch(self) -> Launch:
        self.num_steps += 1
        self.take_focus()
        ledger = self.ledger
        step = self.engine.schedule()
        launch = Launch(self.num_steps, step, [])
        if step.unread:
            self.observer.unread = step.unread
        if self.journal is not None:
            self.journal.scheduled(self.layout, launch)
        for name in sorted(step.preempted):
            if ledger.tenants[name].running or ledger.tenants[name].has_earlier_turn:
                self._note_preemption(ledger.tenants[name], step)
                for on_preempt in self.checks.on_preempt:
                    on_preempt(ledger.tenants[name])
                self._evict(ledger.tenants[name])
        ledger.queue.append(launch)
        if self.has_connector:
            self._read_connector_calls()
        launch.jobs = [ledger.book(work) for work in step.work]
        if step.work:
            self.num_busy_steps += 1
        for hook in self.checks.on_launch:
            hook(launch)
        if step.transfers:
            self.courier.start(launch)
            if self.on_launch is not None:
                self.on_launch(launch)
        return launch

    def _retire(self) -> None:
        # The step runs as late as it can, so that every transfer has had its chance to race it.
        launch = self.ledger.queue[0]
        self.take_focus()
        if self.journal is not None:
            self.journal.running(self.layout, launch)
        result = launch.result = self._run(launch)
        self.ledger.queue.popleft()
        while self.aborts_mid_step:
            self.abort(self.aborts_mid_step.pop(0))
        if self.journal is not None:
            self.journal.ran(result)
        outputs = self.engine.update(launch.step, result)
        if self.has_reports:
            launch.report = self.engine.take_report()
        if self.journal is not None:
            self.journal.emitted(outputs)
        self._settle(launch, result, outputs)

    def _run(self, launch: Launch) -> StepResult:
        step, worker, courier = launch.step, self.worker, self.courier
        parts = worker.prepare(launch)
        if step.transfers or step.zero or step.copies or self.layout.recurrent:
            for phase in self.engine.traits.phases:
                match phase:
                    case "flush":
                        courier.flush(launch)
                    case "zero":
                        worker.zero(launch)
                    case "copy":
                        worker.copy(launch)
                    case "move-states":
                        worker.move_states(parts)
                    case "load":
                        courier.before_forward(launch)
        result = worker.forward(launch, parts)
        if step.transfers:
            courier.after_forward(launch)
        launch.has_run = True
        if self.courier.reports:
            self.courier.collect(result)
        return result

    def _settle(self, launch: Launch, result: StepResult, outputs: list[Output]) -> None:
        ledger = self.ledger
        for job in launch.jobs:
            ledger.settle(job)
            if job.computed > job.tenant.furthest:
                job.tenant.furthest = job.computed
                self.progress += 1
        ended = []
        for output in outputs:
            tenant = ledger.tenants[output.request]
            if (
                tenant.session
                and tenant.session.refusals_due
                and output.finish == "done"
                and not output.tokens
            ):
                tenant.session.refusals_due -= 1
                continue
            for on_output in self.checks.on_output:
                on_output(tenant, output)
            tenant.emitted += len(output.tokens)
            self.progress += 1
            if output.finish == "done" and tenant.session is not None:
                ledger.end_turn(tenant)
                ledger.take_turn(tenant)
                ended += [tenant] * tenant.finished
            elif output.finish is not None:
                ledger.finish(tenant)
                ended.append(tenant)
                if output.finish == "done" and self.on_finish is not None:
                    self.on_finish(output)
        for hook in self.checks.on_retire:
            hook(launch)
        if self.has_connector:
            self._read_connector_calls()
            for name in result.loaded:
                ledger.tenants[name].loading = False
            for name in result.sent:
                ledger.tenants[name].sending = False
            ended += [ledger.tenants[name] for name in (*result.loaded, *result.sent)]
        for tenant in ended:
            self._let_go(tenant)

    def _propose(self, launch: Launch) -> None:
        counts = {}
        most = launch.step.max_drafts
        num_drafts = self.layout.node.num_drafts if most is None else most
        num_drafts = 0 if launch.step.skip_drafts else num_drafts
        for job in launch.jobs:
            tenant, count = job.tenant, num_drafts
            plan = tenant.story.arrive.proposes
            if plan and not self.layout.lookahead.slots:
                count = min(plan[tenant.num_proposals % len(plan)], count)
                tenant.num_proposals += 1
            counts[tenant.name] = count
        self.engine.propose(counts)

    # Bookkeeping

    def _note_preemption(self, victim: Tenant, step: Step) -> None:
        """Its kinds are told apart so that the search can seek out the rare ones."""
        tenants, saw = self.ledger.tenants, self.observer.saw
        saw("preemption")
        if victim.tokens_in_flight:
            saw("preemption under a queued step")
        if victim.name in self.courier.storing.values():
            saw("preemption under a store")
        if victim.end < victim.story.prompt_len:
            saw("preemption inside a prompt")
        runners = (tenants.get(work.request) for work in step.work)
        if any(other and other.running and other.rank > victim.rank for other in runners):
            saw("preemption by a newer request")

    def _read_connector_calls(self) -> None:
        for call in self.engine.take_connector_calls():
            tenant = self.ledger.tenants[call.request]
            if isinstance(call, Claimed):
                self.claims[call.request] = call
            elif isinstance(call, Allocated) and call.external:
                claim = self.claims[call.request]
                tenant.hit, tenant.external = claim.local, call.external
                if tenant.num_admissions:
                    self.observer.saw("load after a preemption")
                if claim.is_async:
                    self.ledger.start_load(tenant, call.tables)
            if self.journal is not None:
                self.journal.connector_call(call)
            for hook in self.checks.on_connector_call:
                hook(tenant, call)

    def _let_go(self, tenant: Tenant) -> None:
        """Drop the tables of a request that has no more use for them."""
        if tenant.loading or tenant.sending:
            for hook in self.checks.on_linger:
                hook(tenant)
        elif tenant.finished or (tenant.load_failed and not tenant.running):
            self._evict(tenant)

    def _evict(self, tenant: Tenant) -> None:
        for hook in self.checks.on_release:
            hook(tenant)
        self.ledger.evict(tenant)

    @property
    def is_asleep(self) -> bool:
        pending = self.ledger.num_unfinished or self.ledger.queue or self.courier.reports
        return not pending and not self.engine.has_work()
