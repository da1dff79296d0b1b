"""Which scenario each episode of a campaign is."""

from msgspec import Struct

from pagedcheck.properties.choices import SeededChoices
from pagedcheck.properties.configs import draw_config, draw_features
from pagedcheck.properties.edges import Edge, scenario_at
from pagedcheck.properties.histories import History
from pagedcheck.properties.variations import vary
from pagedcheck.spec.features import FEATURES
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.scenario import Scenario

EPISODES_PER_CONFIG = 2
"""vLLM takes as long to validate a configuration as to run a short episode."""
EDGE_PERIOD = 16
"""One episode in so many has production sizes. Those take longer, and find less of most bugs."""


class Plan(Struct, frozen=True):
    seed: int
    features: tuple[str, ...]
    edges: tuple[Edge, ...] = ()
    """Where the rules change their minds at production sizes. A share of episodes starts there."""

    @classmethod
    def with_edges(cls, seed: int, features: tuple[str, ...] = FEATURES) -> "Plan":
        from pagedcheck.properties.edge_solver import solve_edges  # Workers need no Z3.

        return cls(seed, features, tuple(solve_edges(seed))).limited_to(features)

    def limited_to(self, features: tuple[str, ...]) -> "Plan":
        usable = (edge for edge in self.edges if set(edge.features) <= set(features))
        return Plan(self.seed, features, tuple(usable))

    def episode(self, index: int, parent: Scenario | None = None, redraws: int = 0) -> Scenario:
        """A fresh scenario, or a variation of `parent`. A redraw keeps the features, and chooses
        their options anew.
        """
        family = index // EPISODES_PER_CONFIG
        again = f" again {redraws}" if redraws else ""
        events = SeededChoices(f"events {self.seed} {index}")
        if parent is not None:
            sizes = SeededChoices(f"variation {self.seed} {family}{again}")
            if first_problem(scenario := vary(sizes, events, parent, self.features)) is None:
                return scenario
        if self.edges and family % EDGE_PERIOD == EDGE_PERIOD - 2:
            turn = family // EDGE_PERIOD * EPISODES_PER_CONFIG + index % EPISODES_PER_CONFIG
            choose = SeededChoices(f"edge {self.seed} {index}{again}")
            return scenario_at(choose, self.edges[turn % len(self.edges)], self.features)
        choose = SeededChoices(f"config {self.seed} {family}")
        features = draw_features(choose, self.features)
        if redraws:
            choose = SeededChoices(f"config {self.seed} {family}{again}")
        config = draw_config(choose, features)
        return Scenario(config, History(config, features).draw_events(events))
