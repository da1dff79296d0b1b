"""Which scenario each episode of a campaign is."""

from msgspec import Struct

from pagedcheck.properties.choices import SeededChoices
from pagedcheck.properties.configs import draw_config, draw_features
from pagedcheck.properties.edges import Edge, scenario_at
from pagedcheck.properties.histories import History
from pagedcheck.spec.scenario import Scenario

EPISODES_PER_CONFIG = 2
"""vLLM takes as long to validate a configuration as to run a short episode."""
EDGE_PERIOD = 16
"""One episode in so many has production sizes. Those take longer, and find less of most bugs."""


class Plan(Struct, frozen=True):
    seed: int
    features: tuple[str, ...]
    aims: tuple[int, ...] = ()
    """Earlier episodes that did something of interest. Half of all episodes take after one."""
    edges: tuple[Edge, ...] = ()
    """Where the rules change their minds at production sizes. A share of episodes starts there."""

    @classmethod
    def with_edges(cls, seed: int, features: tuple[str, ...]) -> "Plan":
        from pagedcheck.properties.edge_solver import solve_edges  # Workers need no Z3.

        usable = (edge for edge in solve_edges(seed) if set(edge.features) <= set(features))
        return cls(seed, features, edges=tuple(usable))

    def episode(self, index: int) -> Scenario:
        family = index // EPISODES_PER_CONFIG
        if self.edges and family % EDGE_PERIOD == EDGE_PERIOD - 2:
            turn = family // EDGE_PERIOD * EPISODES_PER_CONFIG + index % EPISODES_PER_CONFIG
            choose = SeededChoices(f"edge {self.seed} {index}")
            return scenario_at(choose, self.edges[turn % len(self.edges)], self.features)
        choose = SeededChoices(f"config {self.seed} {family}")
        features = draw_features(choose, self.features)
        if self.aims and family % 2:
            model = choose.pick(self.aims) // EPISODES_PER_CONFIG
            as_model = SeededChoices(f"config {self.seed} {model}")
            features = draw_features(as_model, self.features)
            # The same features with fresh sizes, or the very same configuration.
            choose = choose.pick((choose, as_model))
        config = draw_config(choose, features)
        events = History(config, features).draw_events(SeededChoices(f"events {self.seed} {index}"))
        return Scenario(config, events)
