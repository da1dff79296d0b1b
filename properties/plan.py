"""Which scenario each episode of a campaign is."""

from msgspec import Struct

from pagedcheck.properties.choices import SeededChoices
from pagedcheck.properties.configs import draw_config, draw_features
from pagedcheck.properties.histories import History
from pagedcheck.spec.scenario import Scenario

EPISODES_PER_CONFIG = 2
"""vLLM takes as long to validate a configuration as to run a short episode."""


class Plan(Struct, frozen=True):
    seed: int
    features: tuple[str, ...]
    aims: tuple[int, ...] = ()
    """Earlier episodes that did something of interest. Half of all episodes take after one."""

    def episode(self, index: int) -> Scenario:
        family = index // EPISODES_PER_CONFIG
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
