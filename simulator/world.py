"""Plays a scenario on an engine and says what broke."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct

from pagedcheck.simulator.checks import BUILT_IN
from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.checks.crash import report_crash
from pagedcheck.simulator.checks.progress import report_stall
from pagedcheck.simulator.journal import Entry, Journal
from pagedcheck.simulator.link import Link
from pagedcheck.simulator.network import InFlight, Network
from pagedcheck.simulator.node import Node
from pagedcheck.simulator.observer import Decision, EpisodeOver, Observer
from pagedcheck.simulator.warm_up import warm_up
from pagedcheck.simulator.watchdog import PATIENCE_SECONDS, Hang, watchdog
from pagedcheck.spec.config import Config
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.finding import Violation
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Backend, EngineCrash
from pagedcheck.spec.scenario import (
    Abort,
    Arrive,
    Event,
    Land,
    Pause,
    ResetCache,
    ResetMedia,
    Scenario,
    Speak,
    Tick,
    WarmUp,
)

EMPTY_ROUNDS = 24
"""Rounds in which nothing runs or lands before the engine counts as stalled. Deferred lookups
and the steps in flight account for at most 10 and 16."""


class Outcome(Struct):
    violations: list[Violation]
    steps: int = 0
    situations: dict[str, int] = {}
    journal: list[Entry] = []
    decisions: list[Decision] = []
    """Kept only if `DecisionLog` is among the checks."""


def play(
    scenario: Scenario,
    backend: Backend,
    checks: Sequence[type[Check]] = (),
    record: bool = False,
    patience: float = PATIENCE_SECONDS,
) -> Outcome:
    """Run the events, then the rest. Raises `Unsupported` if the engine can't take the scenario."""
    world = World(scenario.config, backend, checks, record)
    with world.guarded(patience):
        for event in scenario.events:
            world.apply(event)
        world.drain()
    return world.outcome()


class World:
    def __init__(
        self,
        config: Config,
        backend: Backend,
        checks: Sequence[type[Check]] = (),
        record: bool = False,
    ) -> None:
        self.config = config
        self.backend = backend
        self.observer = Observer()
        self.network = Network()
        self.journal = journal = Journal(self.observer) if record else None
        self.is_over = False
        self.num_ticks = 0
        self.nodes = {
            name: Node(
                Layout(config, name),
                backend,
                self.network,
                self.observer,
                (*BUILT_IN, *checks),
                journal,
            )
            for name in config.nodes
        }
        self.main = self.nodes["main"]
        self.link = Link(self.nodes["prefill"], self.main, self.network) if config.prefill else None
        if journal is not None:
            for node in self.nodes.values():
                journal.watch(node.ledger)

    @contextmanager
    def guarded(self, patience: float = PATIENCE_SECONDS) -> Iterator[None]:
        """Whatever ends the episode inside this block becomes a violation."""
        try:
            with watchdog(lambda: self.num_ticks, patience):
                yield
        except EpisodeOver:
            self.is_over = True
        except EngineCrash as crash:
            self.is_over = True
            report_crash(self.observer, crash)
        except Hang:
            self.is_over = True
            message = "A call into the scheduler spins and does not return."
            self.observer.report("progress.call-returns", "", message)
        if self.observer.unread and self.observer.violations:
            self.observer.violations.clear()
            raise Unsupported(self.observer.unread)

    def apply(self, event: Event) -> None:
        node = self._node_for(event)
        if self.journal is not None:
            self.journal.event(node.layout.name, event)
        match event:
            case Tick():
                for _ in range(event.times):
                    self._tick(node)
            case Arrive():
                if self.link is not None and event.disaggregated:
                    self.link.arrive(event)
                else:
                    node.add(event, "local")
            case Land():
                ready = self.network.ready()
                if ready and event.pick is not None:
                    ready = [ready[event.pick % len(ready)]]
                self._land(ready)
            case Abort(mid_step=True):
                if event.request in node.ledger.tenants:
                    node.aborts_mid_step.append(event.request)
            case Abort():
                node.abort(event.request)
            case ResetCache():
                node.reset_cache(event)
            case ResetMedia():
                node.reset_media()
            case Speak():
                node.speak(event.request)
            case Pause():
                node.hold(event.holds)
            case WarmUp():
                node.take_focus()
                warm_up(node.worker, self.backend.warm_up_guard(event.guard), event.raises)

    def _node_for(self, event: Event) -> Node:
        if self.link is None:
            return self.main
        if isinstance(event, Tick | ResetCache | Pause):
            return self.nodes[event.node]
        if isinstance(event, Abort):
            return self.link.node_serving(event.request)
        if isinstance(event, Arrive) and event.disaggregated:
            return self.link.prefill
        return self.main

    def _tick(self, node: Node, force: bool = False) -> None:
        self.num_ticks += 1
        node.tick(force)

    def _land(self, transfers: list[InFlight]) -> None:
        for transfer in transfers:
            if self.journal is not None:
                self.journal.landing(transfer.node, transfer.label)
            self.nodes[transfer.node].take_focus()
            self.network.land(transfer)

    def _release_all(self) -> None:
        """Nothing is held back any more, by a pause or by a client with more to say."""
        for name, node in self.nodes.items():
            if node.ledger.holds != "nothing":
                self.apply(Pause(node=name))
        for tenant in self.main.ledger.tenants.values():
            while tenant.session and tenant.session.unsent and not tenant.finished:
                self.apply(Speak(tenant.name))

    def drain(self) -> None:
        """Land everything and step until all is idle, or nothing moves any more."""
        nodes = list(reversed(self.nodes.values()))
        self._release_all()
        # A preempted request may recompute its whole context, a token a step, before it advances.
        patience = EMPTY_ROUNDS + 4 * self.config.max_model_len * max(
            node.engine.traits.steps_in_flight for node in nodes
        )
        last_busy = dict.fromkeys(nodes, 0)
        now = last_landing = last_progress = 0
        while self.network.in_flight or not all(node.is_asleep for node in nodes):
            now += 1
            if landing := self.network.ready():
                self._land(landing)
                last_landing = now
            for node in nodes:
                busy_steps, progress = node.num_busy_steps, node.progress
                self._tick(node, force=bool(node.courier.reports) and not node.ledger.queue)
                if node.num_busy_steps > busy_steps:
                    last_busy[node] = now
                if node.progress > progress:
                    last_progress = now
            quiet = now - max(last_landing, *last_busy.values())
            if quiet >= EMPTY_ROUNDS or now - last_progress >= patience:
                break
        # The decode node first: when it is stuck, the prefill node only waits to be read.
        for node in reversed(nodes):
            node.take_focus()
            if node.ledger.num_unfinished:
                report_stall(node.ledger, node.engine, now - last_busy[node] < EMPTY_ROUNDS)
        for node in nodes:
            node.take_focus()
            for hook in node.checks.on_idle:
                hook()

    def outcome(self) -> Outcome:
        if self.journal is not None:
            self.journal.complete_entry()
        return Outcome(
            list(self.observer.violations.values()),
            sum(node.num_steps for node in self.nodes.values()),
            dict(self.observer.situations),
            self.journal.entries if self.journal else [],
            self.observer.decisions,
        )
