"""Which scenario each episode of a campaign is."""

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import replace

from pagedcheck.adapters.planner.pins import Pins
from pagedcheck.properties.generate.configs import draw_config
from pagedcheck.properties.generate.edges import scenario_at
from pagedcheck.properties.generate.histories import History
from pagedcheck.properties.generate.pairs import Pair, features_for
from pagedcheck.properties.generate.pinning import fits, pinned, required_by
from pagedcheck.properties.generate.swarm import WIDE_SEARCH, completed, conflicts, draw_features
from pagedcheck.properties.generate.variations import vary
from pagedcheck.spec.choices import Choices, SeededChoices
from pagedcheck.spec.config import PD_CONNECTORS, Config, ConnectorKind
from pagedcheck.spec.features import FEATURE, FEATURES, features_of, options_of
from pagedcheck.spec.features.runner import TABLE_ALIGNMENT
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.rule_edges import Edge
from pagedcheck.spec.scenario import Scenario

EPISODES_PER_CONFIG = 2
"""vLLM takes as long to validate a configuration as to run a short episode."""
CANDIDATES, CANDIDATES_FOR_ONE_PAIR = 5, 40
"""Drawing one takes a tenth as long as running it. The pairs that are left last are the rarest."""
EDGE_PERIOD = 16
"""One episode in so many has production sizes. Those take longer, and find less of most bugs."""


RUNNER_PERCENT = 6
"""Of the episodes of a wide search."""
RUNNER_COST = 8
"""One takes about as long as so many with the simulated worker."""
_GOLDEN = (5**0.5 - 1) / 2


class Plan(Struct, frozen=True):
    seed: int
    features: tuple[str, ...]
    edges: tuple[Edge, ...] = ()
    """Where the rules change their minds at production sizes. A share of episodes starts there."""
    options: tuple[tuple[str, ...], ...] = ()
    """For each option that only a gate's head has, its settings to try."""
    runner_percent: int | None = None
    """The share of episodes on the whole engine in a wide search, if not the usual."""
    connectors: tuple[ConnectorKind, ...] = ()
    """Those that a gate's change is in. Half of the episodes have one."""

    @classmethod
    def with_edges(cls, seed: int, features: tuple[str, ...] = FEATURES) -> "Plan":
        from pagedcheck.proofs.edges import solve_edges  # Workers need no Z3.

        return cls(seed, features, tuple(solve_edges(seed))).limited_to(features)

    def limited_to(self, features: tuple[str, ...]) -> "Plan":
        usable = (edge for edge in self.edges if set(edge.features) <= set(features))
        return replace(self, features=features, edges=tuple(usable))

    @property
    def runner_share(self) -> int:
        if "runner" not in self.features:
            return 0
        if not conflicts("runner", self.features):
            return 100
        return self.runner_percent or RUNNER_PERCENT if len(self.features) > WIDE_SEARCH else 50

    def episode(
        self,
        index: int,
        parent: Scenario | None = None,
        redraws: int = 0,
        pairs: Sequence[Pair] = (),
        pins: Pins | None = None,
    ) -> Scenario:
        """A fresh scenario, a variation of `parent`, or one in which those pairs are to meet. A
        redraw keeps the features, and chooses their options anew.
        """
        scenario = self._draw(index, parent, redraws, pairs, pins)
        if not self.options:
            return scenario
        choose = SeededChoices(f"options {self.seed} {index // EPISODES_PER_CONFIG} {redraws}")
        if parent is not None and parent.config.settings and not redraws:
            return scenario.with_config(settings=parent.config.settings)
        # Few at a time, or among many one would always be refused.
        odds = 100 // max(2, len(self.options) + 1)
        settings = tuple(choose.pick(each) for each in self.options if choose.chance(odds))
        return scenario.with_config(settings=settings)

    def _draw(
        self,
        index: int,
        parent: Scenario | None,
        redraws: int,
        pairs: Sequence[Pair],
        pins: Pins | None,
    ) -> Scenario:
        family = index // EPISODES_PER_CONFIG
        again = f" again {redraws}" if redraws else ""
        if pairs and (scenario := self._meeting(index, again, pairs, pins)):
            return scenario
        events = SeededChoices(f"events {self.seed} {index}")
        required = frozenset(required_by(pins) if pins else ())
        # Multiples of the golden ratio spread evenly, and follow no period of the other choices.
        # Even the shortest search has some.
        on_runner = (family - 2) * _GOLDEN % 1 * 100 < self.runner_share
        if on_runner := on_runner and not conflicts("runner", required):
            required |= {"runner"}
        kind = self._connector_for(family)
        if kind and parent and (not (own := parent.config.connector) or own.kind != kind):
            parent = None
        if parent is not None and (parent := _with_runner(parent, on_runner)) is not None:
            sizes = SeededChoices(f"variation {self.seed} {family}{again}")
            scenario = vary(sizes, events, parent, self.features)
            is_legal = first_problem(scenario) is None and scenario.config.runner == on_runner
            if is_legal and (pins is None or fits(scenario.config, pins)):
                return scenario
        if kind and (scenario := self._with_connector(kind, index, again, required, pins)):
            return scenario
        if self.edges and not on_runner and family % EDGE_PERIOD == EDGE_PERIOD - 2:
            turn = family // EDGE_PERIOD * EPISODES_PER_CONFIG + index % EPISODES_PER_CONFIG
            choose = SeededChoices(f"edge {self.seed} {index}{again}")
            scenario = scenario_at(choose, self.edges[turn % len(self.edges)], self.features)
            is_too_large = scenario.config.has_real_workers and first_problem(scenario)
            if not is_too_large and (pins is None or fits(scenario.config, pins)):
                return scenario
        choose = SeededChoices(f"config {self.seed} {family}")
        features = draw_features(choose, self.features, required)
        if redraws:
            choose = SeededChoices(f"config {self.seed} {family}{again}")
        return _scenario(choose, events, features, pins)

    def _connector_for(self, family: int) -> ConnectorKind | None:
        # Guided and fresh families alternate, so this goes by pairs of them.
        turn, is_other = divmod(family // 2, 2)
        return (
            None
            if is_other or not self.connectors
            else self.connectors[turn % len(self.connectors)]
        )

    def _with_connector(
        self,
        kind: ConnectorKind,
        index: int,
        again: str,
        required: frozenset[str],
        pins: Pins | None,
    ) -> Scenario | None:
        choose = SeededChoices(f"connector {self.seed} {index}{again}")
        wanted = {"pd" if kind in PD_CONNECTORS else "offloading"}
        # The model of a worker half is faster, and knows more of what its scheduler half owes.
        wanted |= {"connector-workers"} if choose.chance(70) else set()
        if not wanted & set(self.features) - {"connector-workers"}:
            return None
        if (needed := completed(required | wanted.intersection(self.features))) is None:
            return None
        for _ in range(CANDIDATES_FOR_ONE_PAIR):
            features = draw_features(choose, self.features, needed)
            connector = (config := draw_pinned_config(choose, features, pins)).connector
            if connector is not None and connector.kind == kind:
                return Scenario(config, History(config, features).draw_events(choose))
        return None

    def _meeting(
        self, index: int, again: str, pairs: Sequence[Pair], pins: Pins | None
    ) -> Scenario | None:
        """Of a few scenarios with the features that the pairs need, the one with most of them."""
        required = features_for({*chain(*pairs), *(required_by(pins) if pins else ())})
        if required is None:
            return None
        choose = SeededChoices(f"pairs {self.seed} {index}{again}")
        drawn: list[tuple[int, Scenario]] = []
        for _ in range(max(CANDIDATES, CANDIDATES_FOR_ONE_PAIR // len(pairs))):
            features = draw_features(choose, self.features, required)
            scenario = _scenario(choose, choose, features, pins)
            drawn.append((sum(map(options_of(scenario).issuperset, pairs)), scenario))
            if drawn[-1][0] == len(pairs):
                break
        return max(drawn, key=itemgetter(0))[1]


def _with_runner(parent: Scenario, to_runner: bool) -> Scenario | None:
    """To the whole engine or off it, if it can go there."""
    if parent.config.runner == to_runner:
        return parent
    if not to_runner:
        return next(FEATURE["runner"].simpler(parent))
    is_small = parent.config.max_model_len <= TABLE_ALIGNMENT
    fits_it = is_small and not conflicts("runner", features_of(parent))
    return parent.with_config(runner=True) if fits_it else None


def _scenario(
    sizes: Choices, events: Choices, features: frozenset[str], pins: Pins | None
) -> Scenario:
    config = draw_pinned_config(sizes, features, pins)
    return Scenario(config, History(config, features).draw_events(events))


def draw_pinned_config(sizes: Choices, features: frozenset[str], pins: Pins | None) -> Config:
    if pins is None:
        return draw_config(sizes, features)
    return pinned(draw_config(sizes, features, pins.sizes.get("block_size", 0)), pins)
