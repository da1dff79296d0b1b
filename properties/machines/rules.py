"""The machines: for one node, for a P/D pair, and for a block manager alone.

A rule applies only where it can do something, and its event is drawn in the light of the state.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from pagedcheck.properties.generate.histories import History
from pagedcheck.properties.generate.pinning import required_by
from pagedcheck.properties.generate.plan import Plan, draw_pinned_config
from pagedcheck.properties.generate.swarm import completed, conflicts, draw_features
from pagedcheck.properties.machines.episode import Episode, Violated
from pagedcheck.properties.machines.strategies import HypothesisChoices
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.batch import Batch
from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import Config, NodeName
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.finding import Cause, Finding
from pagedcheck.spec.invariants import CATALOGUE
from pagedcheck.spec.legality import SCRIPTED_FEATURES, first_problem
from pagedcheck.spec.observations.ledger import RequestRecord
from pagedcheck.spec.scenario import (
    STOP_TOKEN,
    Abort,
    Allocate,
    Arrive,
    Event,
    Land,
    Scenario,
    Tick,
    text_token,
)

MOST_LIVE = 8
"""Any more would only wait."""


@dataclass
class Trial:
    """What the examples of one run share."""

    runner: Runner
    features: tuple[str, ...]
    unreached: tuple[str, ...] = ()
    """Half of the examples have one of these features."""
    known: list[Cause] = field(default_factory=list)
    batch: Batch = field(default_factory=Batch)
    on_failure: Callable[[Finding], None] = lambda _: None


def _drawn(method: str) -> st.SearchStrategy[Any]:
    """What that method of the running machine draws."""

    @st.composite
    def strategy(draw: st.DrawFn) -> Any:
        return getattr(draw(st.runner()), method)(HypothesisChoices(draw))

    return strategy()


def _rule(draw: str, applies: Callable[[Any], object]) -> Any:
    def play(self: "BaseMachine", event: Event) -> None:
        self.play(event)

    play.__name__ = draw.removeprefix("draw_")
    guard = precondition(lambda self: not self.episode.is_over and bool(applies(self)))
    return guard(rule(event=_drawn(draw))(play))


class BaseMachine(RuleBasedStateMachine):
    required: ClassVar[frozenset[str]] = frozenset()
    episode: Episode
    history: History

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.trial = trial

    @classmethod
    def features_among(cls, features: Sequence[str]) -> tuple[str, ...] | None:
        """Those that it can have, or None if it has nothing to do with these."""
        raise NotImplementedError

    # The start and the end

    def draw_config(self, choose: Choices) -> Config:
        trial, pins = self.trial, self.trial.runner.pins
        allowed = self.features_among(trial.features) or ()
        required = self.required.union(required_by(pins) if pins else ())
        unreached = [name for name in trial.unreached if name in allowed]
        if unreached and choose.chance(50):
            required = completed({*required, choose.pick(unreached)}) or required
        if choose.chance(Plan(0, allowed).runner_share) and not conflicts("runner", required):
            required |= {"runner"}
        features = draw_features(choose, allowed, required)
        self.history = History(draw_pinned_config(choose, features, pins), features)
        usual = self.history.arrive, self.history.tick, self.history.land, self.history.abort
        self.operations = [kind for kind in self.history.draw_kinds(choose) if kind not in usual]
        return self.history.config

    def draw_opening(self, choose: Choices) -> list[Event]:
        """Hypothesis leaves some rules out of each example, and every example needs requests."""
        return [self.draw_arrive(choose) for _ in range(choose.integer(1, 4))]

    @initialize(config=_drawn("draw_config"), opening=_drawn("draw_opening"))
    def start(self, config: Config, opening: list[Event]) -> None:
        with self._unless_refused(Scenario(config, ())):
            if problem := first_problem(Scenario(config, tuple(opening))):
                raise Unsupported(f"with --set, {problem}")
            self.episode = Episode(self.trial.runner, config, self.trial.known)
        for event in opening:
            self.play(event)

    def play(self, event: Event) -> None:
        with self._unless_refused(self.episode.scenario):
            self.episode.play(event)

    @contextmanager
    def _unless_refused(self, scenario: Scenario) -> Iterator[None]:
        try:
            yield
        except Unsupported as refusal:
            self.trial.batch.record_refusal(scenario, refusal)
            hypothesis.reject()

    def check(self, invariants: Sequence[str] | None) -> None:
        try:
            self.episode.check(invariants)
        except Violated as violated:
            self.trial.on_failure(violated.finding)
            raise

    @invariant()
    def users_own(self) -> None:
        if self.trial.runner.invariants:
            self.check(self.trial.runner.own_invariants())

    def teardown(self) -> None:
        if not hasattr(self, "episode"):
            return
        try:
            if sys.exc_info()[0] is None:
                self._finish()
        finally:
            self.episode.world.close()

    def _finish(self) -> None:
        scenario, batch = self.episode.scenario, self.trial.batch
        with self._unless_refused(scenario):
            outcome = self.episode.drain()
        self.check(None)
        batch.record(batch.episodes, scenario, outcome)
        hypothesis.target(len(outcome.situations), label="situations")
        hypothesis.target(outcome.situations.get("preemption", 0), label="preemptions")

    # What the rules see

    def requests(self) -> list[RequestRecord]:
        nodes = self.episode.world.nodes.values()
        return [request for node in nodes for request in node.ledger.requests.values()]

    def live(self) -> list[RequestRecord]:
        return [request for request in self.requests() if not request.finished]

    def has_room(self) -> bool:
        return len(self.live()) < MOST_LIVE

    def is_awake(self, node: NodeName) -> bool:
        return not self.episode.world.nodes[node].is_asleep

    # The rules of every machine

    def draw_arrive(self, choose: Choices) -> Arrive:
        return self.history.arrive(choose)

    def draw_next_turn(self, choose: Choices) -> Arrive:
        """It repeats all that some request has said so far, its output too."""
        earlier = choose.pick(self.requests())
        said = [token for token in earlier.sequence.tokens[: earlier.known] if token != STOP_TOKEN]
        said += map(text_token, range(len(said), len(said) + choose.integer(0, self.history.unit)))
        return self.history.arrive(choose, tuple(said[: self.episode.config.max_prompt_len]))

    def draw_fill_the_pool(self, choose: Choices) -> Arrive:
        """A new text that takes about the blocks that are free, so that the others can't grow."""
        config, node = self.episode.config, choose.pick(list(self.episode.world.nodes.values()))
        blocks = node.engine.pool.num_free() // len(config.groups)
        length = blocks * config.groups[0].block_size - choose.integer(0, self.history.unit)
        text = map(text_token, range(1, min(length, config.max_prompt_len - 1)))
        return self.history.arrive(choose, (1 + len(self.history.arrivals), *text), is_long=True)

    def draw_step(self, choose: Choices) -> Tick:
        return replace(self.history.tick(choose), node="main")

    def draw_abort(self, choose: Choices) -> Abort:
        return Abort(choose.pick(self.live()).name, mid_step=choose.chance(30))

    def draw_operate(self, choose: Choices) -> Event:
        """An event that one of the features brings."""
        return choose.pick(self.operations)(choose)

    arrive = _rule("draw_arrive", has_room)
    next_turn = _rule("draw_next_turn", lambda self: self.requests() and self.has_room())
    fill_the_pool = _rule("draw_fill_the_pool", lambda self: self.live() and self.has_room())
    step = _rule("draw_step", lambda self: self.is_awake("main"))
    abort = _rule("draw_abort", lambda self: len(self.live()) > 1)
    operate = _rule("draw_operate", lambda self: self.operations)

    @precondition(lambda self: self.episode.is_over or not self.live())
    @rule()
    def rest(self) -> None:
        """Hypothesis wants some rule to apply in every state."""


def _as_invariant(name: str) -> Any:
    def holds(self: BaseMachine) -> None:
        if self.episode.world.log.violations or self.episode.fatal:
            self.check([name])

    holds.__name__ = name.replace(".", "_").replace("-", "_")
    return invariant()(holds)


for _name in CATALOGUE:
    setattr(BaseMachine, _name, _as_invariant(_name))


class NodeMachine(BaseMachine):
    @classmethod
    def features_among(cls, features: Sequence[str]) -> tuple[str, ...] | None:
        return tuple(name for name in features if name != "pd")

    def draw_run(self, choose: Choices) -> Tick:
        """Long enough for the running requests to need another block."""
        return Tick(choose.integer(1, 2) * self.episode.config.groups[0].block_size)

    def draw_land(self, choose: Choices) -> Land:
        count = len(self.episode.world.network.ready())
        return Land(choose.integer(0, count - 1) if choose.chance(55) else None)

    run = _rule("draw_run", lambda self: any(request.running for request in self.live()))
    land = _rule("draw_land", lambda self: self.episode.world.network.ready())


class PairMachine(NodeMachine):
    required = frozenset({"pd"})

    @classmethod
    def features_among(cls, features: Sequence[str]) -> tuple[str, ...] | None:
        return tuple(features) if "pd" in features else None

    def draw_prefill(self, choose: Choices) -> Tick:
        return replace(self.history.tick(choose), node="prefill")

    prefill = _rule("draw_prefill", lambda self: self.is_awake("prefill"))


class BlockManagerMachine(BaseMachine):
    required = frozenset({"chunked-prefill"})

    @classmethod
    def features_among(cls, features: Sequence[str]) -> tuple[str, ...] | None:
        return tuple(name for name in features if name in SCRIPTED_FEATURES) or None

    def draw_config(self, choose: Choices) -> Config:
        config = super().draw_config(choose)
        config = config.on_nodes(admit_whole_prompt=False, long_prefill_threshold=0)
        return replace(config, scripted=True)

    def draw_allocate(self, choose: Choices) -> Allocate:
        request = choose.pick(self.live())
        return Allocate(request.name, self.history.near_edge(choose, request.known))

    def draw_free(self, choose: Choices) -> Allocate:
        return Allocate(choose.pick([each for each in self.live() if each.running]).name, 0)

    allocate = _rule("draw_allocate", BaseMachine.live)
    free = _rule("draw_free", lambda self: any(request.running for request in self.live()))


MACHINES: dict[str, type[BaseMachine]] = {
    "node": NodeMachine,
    "pair": PairMachine,
    "block-manager": BlockManagerMachine,
}
