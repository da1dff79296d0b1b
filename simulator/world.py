"""Plays a scenario on an engine and says what broke."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import cast

from msgspec import Struct

from pagedcheck.reference.scripted import ScriptedEngine
from pagedcheck.simulator.journal import Entry, Journal
from pagedcheck.simulator.node import Node
from pagedcheck.simulator.proxy import Proxy
from pagedcheck.simulator.watchdog import PATIENCE_SECONDS, watchdog
from pagedcheck.spec import scenario as events
from pagedcheck.spec.config import LEASE_SECONDS, Config, NodeName
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.finding import Violation
from pagedcheck.spec.invariants import INVARIANTS
from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.invariants.runner import NoRace
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.log import Decision, EpisodeLog, EpisodeOver
from pagedcheck.spec.oracle import Oracle
from pagedcheck.spec.protocols.backend import Backend
from pagedcheck.spec.protocols.engine import EngineCrash, Hang
from pagedcheck.spec.protocols.network import Network
from pagedcheck.spec.protocols.state_changes import StateChange
from pagedcheck.spec.protocols.worker import Pending
from pagedcheck.spec.scenario import Event, Scenario

EMPTY_ROUNDS = 24
"""Rounds in which nothing runs or lands before the engine counts as stalled. Deferred lookups
and the steps in flight account for at most 10 and 16."""

IDLE_ROUNDS = 6
"""With real workers, time passes after so many such rounds."""
LONG_WAIT = 600
"""Seconds. The longest of vLLM's timeouts for a peer is 540."""
GRACE_SECONDS = 5
"""For which a load may stand still. It is well within a lease."""
MAX_WAITS = 5
"""With no progress, before the engine counts as stalled. The clock jumps, so each timeout in a
chain of them takes a wait of its own, and each fault may add a retry, which can wait for a
timer on every node."""

RUNNER_SLOWNESS = 3
"""A warm-up of the real runner takes as long as hundreds of simulated steps."""


class Outcome(Struct):
    violations: list[Violation]
    steps: int = 0
    situations: dict[str, int] = {}
    journal: list[Entry] = []
    state_changes: list[tuple[int, StateChange]] = []
    """Each with its journal entry, counted from 1. A step that never ended has no entry."""
    decisions: list[Decision] = []
    """Kept only if `DecisionLog` is among the observers."""


def play(
    scenario: Scenario,
    backend: Backend,
    observers: Sequence[type[Observer]] = (),
    record: bool = False,
    patience: float = PATIENCE_SECONDS,
) -> Outcome:
    """Run the events, then the rest. Raises `Unsupported` if the engine can't take the scenario."""
    patience *= 1 + len(scenario.events) // 500  # One step may have work for every request.

    def run() -> World:
        world = World(scenario.config, backend, observers, record)
        journal = world.journal
        watching = backend.watching(journal.state_change) if journal else nullcontext()
        try:
            with world.guarded(patience), watching:
                for event in scenario.events:
                    world.apply(event)
                world.drain()
        finally:
            world.close(patience)
        return world

    first = run()
    outcome = first.outcome()
    if (lagging := first.main.worker.lagging()) is None:
        return outcome
    with lagging.again:
        second = run().outcome()
    if new := [v for v in second.violations if v.symptom not in first.log.violations]:
        second.violations = [
            *outcome.violations,
            NoRace.shown_by(new[0], lagging.readers, lagging.in_warm_up),
        ]
        return second
    return outcome


class World:
    def __init__(
        self,
        config: Config,
        backend: Backend,
        observers: Sequence[type[Observer]] = (),
        record: bool = False,
    ) -> None:
        config = backend.as_run(config)
        self.config, self.log, self.network = config, EpisodeLog(), Network()
        self.journal = Journal(self.log) if record else None
        self.is_over = False
        self.num_faults = 0
        self.heartbeat = 0
        """Counts events, steps and landings, each of which is a short call."""
        shared = (*INVARIANTS, *observers), Oracle(config), self.network, self.log, self.journal
        self._shared = backend, *shared
        self.hardware = None
        if config.has_real_workers:
            self.hardware = backend.hardware(config, self.network, self.log)
        try:
            with self.hardware or nullcontext():
                self.nodes = {name: self._start(name) for name in config.nodes}
        except BaseException:
            if self.hardware is not None:
                self.hardware.close()
            raise
        self.main = self.active = self.nodes["main"]
        self.proxy = Proxy(self.nodes["prefill"], self.main) if config.prefill else None

    def _start(self, name: NodeName) -> Node:
        node = Node(Layout(self.config, name), *self._shared)
        if self.journal is not None:
            self.journal.watch(node.ledger, node.worker.memory)
        return node

    def close(self, patience: float = PATIENCE_SECONDS) -> None:
        """It shuts the connectors down, which is code under test too."""
        if self.hardware is not None:
            with self.guarded(patience):
                self.hardware.close()

    def _turn_to(self, node: Node) -> Node:
        self.active = node
        if self.hardware is not None:
            self.hardware.select(node.layout.name)
        return node

    @contextmanager
    def guarded(self, patience: float = PATIENCE_SECONDS) -> Iterator[None]:
        """Whatever ends the episode inside this block becomes a violation."""
        try:
            patience *= RUNNER_SLOWNESS if self.config.runner or self.hardware else 1
            with watchdog(lambda: self.heartbeat, patience), self.hardware or nullcontext():
                yield
        except (EpisodeOver, EngineCrash, Hang) as end:
            self.is_over = True
            if isinstance(end, EngineCrash):
                self.active.tell("on_crash", end)
            elif isinstance(end, Hang):
                self.active.tell("on_hang", end)
        if self.log.unread and self.log.violations:
            self.log.violations.clear()
            raise Unsupported(self.log.unread)

    def apply(self, event: Event) -> None:
        self.heartbeat += 1
        node = self._turn_to(self._node_for(event))
        if self.journal is not None:
            self.journal.event(node.layout.name, event)
        match event:
            case events.Tick():
                for _ in range(event.times):
                    self._tick(node)
            case events.Arrive():
                if self.proxy is not None and event.disaggregated:
                    self.proxy.arrive(event)
                else:
                    node.add(event, "local")
            case events.Land():
                ready = self.network.ready()
                if ready and event.pick is not None:
                    ready = [ready[event.pick % len(ready)]]
                self._land(ready)
            case events.Wait():
                for _ in range(event.times):
                    self._wait(event.seconds)
            case events.Fault():
                self._fail(event.kind)
            case events.Abort(mid_step=True):
                if event.request in node.ledger.requests:
                    node.aborts_mid_step.append(event.request)
            case events.Abort():
                node.abort(event.request)
            case events.ResetCache():
                node.reset_cache(event)
            case events.ResetMedia():
                node.reset_media()
            case events.Speak():
                node.speak(event.request)
            case events.Allocate():
                cast(ScriptedEngine, node.engine).order(event)
            case events.Pause():
                node.hold(event.holds)
            case events.WarmUp() | events.Rescale():
                node.worker.warm_up(event)

    def _node_for(self, event: Event) -> Node:
        if self.proxy is None:
            return self.main
        if isinstance(event, events.Tick | events.ResetCache | events.Pause):
            return self.nodes[event.node]
        if isinstance(event, events.Abort):
            return self.proxy.node_to_abort_on(event.request)
        if isinstance(event, events.Arrive) and event.disaggregated:
            return self.proxy.prefill
        return self.main

    def _tick(self, node: Node, force: bool = False) -> None:
        self.heartbeat += 1
        self._turn_to(node).tick(force)
        if self.hardware is not None:
            self.hardware.tick()

    def _land(self, transfers: list[Pending]) -> None:
        for transfer in transfers:
            if transfer not in self.network.in_flight:  # An earlier one had to wait for it.
                continue
            self.heartbeat += 1
            self._turn_to(self.nodes[self.network.in_flight[transfer]])
            if self.journal is not None:
                self.journal.landing(self.active.layout.name, transfer.label)
            self.network.land(transfer)
            if self.hardware is not None:
                self.hardware.run_threads()

    def _wait(self, seconds: int) -> None:
        """An engine that has work goes on stepping all the while, and leases count on that. So the
        nodes catch up with each other before the clock jumps, and after.
        """
        assert self.hardware is not None
        if self.proxy is not None:
            self.proxy.note_wait(seconds)
        self._catch_up()
        self.log.is_disturbed = True
        self.log.saw("time passes")
        self.hardware.wait(seconds)
        self._catch_up()
        for node in self.nodes.values():
            self._turn_to(node).tell("on_time_passed", self.hardware.is_copying(node.layout.name))

    def _catch_up(self) -> None:
        assert self.hardware is not None
        for node in [*self.nodes.values()] * len(self.nodes):
            for _ in range(node.engine.traits.steps_in_flight):
                self.hardware.settle()
                self._tick(node)
        self.hardware.settle()

    def _fail(self, kind: events.FaultKind) -> None:
        assert self.hardware is not None
        self.log.is_disturbed = True
        self.num_faults += 1
        if kind != "restart":
            return self.hardware.fail(kind)
        assert self.proxy is not None
        self.log.saw("restart")
        self.hardware.kill("prefill")
        self.network.drop("prefill")
        self.nodes["prefill"] = self._start("prefill")
        return self.proxy.replace_prefill(self.nodes["prefill"])

    def _release_all(self) -> None:
        """Nothing is held back any more, by a pause or by a client with more to say."""
        for name, node in self.nodes.items():
            if node.ledger.holds != "nothing":
                self.apply(events.Pause(node=name))
        for request in self.main.ledger.requests.values():
            while request.session and request.session.unsent and not request.finished:
                self.apply(events.Speak(request.name))

    def drain(self) -> None:
        """Land everything and step until all is idle, or nothing moves any more."""
        nodes = list(reversed(self.nodes.values()))
        self._release_all()
        # A preempted request may recompute its whole context, a token a step, before it advances.
        patience = EMPTY_ROUNDS + 4 * self.config.max_model_len * max(
            node.engine.traits.steps_in_flight for node in nodes
        )
        last_busy = dict.fromkeys(nodes, 0)
        now = last_landing = last_progress = last_wait = num_waits = 0
        max_waits = MAX_WAITS + self.num_faults * len(nodes)
        progress = sum(node.progress for node in nodes)
        while self.network.in_flight or not all(node.is_asleep for node in nodes):
            now += 1
            if landing := self.network.ready():
                self._land(landing)
                last_landing = now
            for node in nodes:
                busy_steps = node.num_busy_steps
                self._tick(node, force=node.worker.has_reports and not node.ledger.queue)
                if node.num_busy_steps > busy_steps:
                    last_busy[node] = now
            if progress < (progress := sum(node.progress for node in nodes)):
                last_progress, num_waits = now, 0
            quiet = now - max(last_landing, last_wait, *last_busy.values())
            stuck = now - max(last_progress, last_wait)
            if self.hardware is not None and num_waits < max_waits:
                if quiet >= IDLE_ROUNDS or stuck >= (IDLE_ROUNDS if num_waits else patience // 2):
                    self._note_stalled_loads()
                    self.apply(events.Wait(LONG_WAIT if num_waits else LEASE_SECONDS + 1))
                    last_wait, num_waits = now, num_waits + 1
            elif quiet >= EMPTY_ROUNDS or stuck >= patience:
                break
        # The decode node first: when it is stuck, the prefill node only waits to be read.
        for node in reversed(nodes):
            if node.ledger.num_unfinished:
                node.tell("on_stall", now - last_busy[node] < EMPTY_ROUNDS)
        for node in nodes:
            self._turn_to(node).tell("on_idle")

    def _note_stalled_loads(self) -> None:
        """Time is about to pass only because nothing moves. That can't excuse a load that fails."""
        if self.proxy is None or self.log.is_disturbed:
            return
        stalled = self.proxy.loads_that_are_ready()
        if stalled:  # A connector may wait a moment on purpose, and a long jump ends its lease.
            self.apply(events.Wait(1, times=GRACE_SECONDS))
        for request in self.proxy.loads_that_are_ready():
            request.load_is_stalled = request in stalled

    def outcome(self) -> Outcome:
        if self.journal is not None:
            self.journal.complete_entry()
        return Outcome(
            list(self.log.violations.values()),
            sum(node.num_steps for node in self.nodes.values()),
            dict(self.log.situations),
            self.journal.entries if self.journal else [],
            self.journal.state_changes if self.journal else [],
            self.log.decisions,
        )
