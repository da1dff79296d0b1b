"""What a feature is, and what its draws are given."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import CacheGroup, Config, NodeConfig, NodeName
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.features.keys import without
from pagedcheck.spec.scenario import Arrive, Event, Scenario

Layers = tuple[CacheGroup, ...]
EventKind = Callable[[Choices], Event]


@dataclass
class Deployment:
    """A configuration that is being drawn."""

    features: frozenset[str]
    block_size: int
    ranks: int
    drafter: Drafter | None
    draw_node: Callable[[frozenset[str]], NodeConfig]
    """One with those features, and with no budget and no pool yet."""


class Workload:
    """The events that are being drawn. Rare states need a whole episode that leans one way."""

    def __init__(self, config: Config, features: frozenset[str]) -> None:
        self.config, self.features = config, features
        self.arrivals: list[Arrive] = []
        self.earlier: Arrive | None = None
        """The request whose text the one being drawn shares."""
        self.unit = config.match_unit or min(group.block_size for group in config.groups)
        self.num_drafts = max(node.num_drafts for node in config.nodes.values())
        self.long_prompts, self.long_outputs, self.sharing = 65, 40, 70
        """In percent."""
        self.ever_more_urgent = False
        self.is_gallery = False
        """Prompts are long runs of small images, so that most chunks encode one."""

    def near_edge(self, choose: Choices, limit: int) -> int:
        """A number from 1 to `limit`, most often within a draft window of a block edge."""
        if choose.chance(25):
            return choose.integer(1, limit)
        reach = choose.pick((1, 1, 1 + self.num_drafts))
        edge = self.unit * choose.integer(0, limit // self.unit)
        return min(max(edge + choose.integer(-reach, reach), 1), limit)

    def node(self, choose: Choices) -> NodeName:
        return choose.pick(tuple(self.config.nodes))


class Option(NamedTuple):
    """A finer choice within a feature."""

    name: str
    sign: str | Callable[[Scenario], object]
    """A key that shows it, or a test."""
    role: Literal["precondition", "paired", "both"] = "both"
    """A precondition tells one cause from another, so a richer choice must have all those of a
    plainer one. The search brings every two paired options together."""
    needs: tuple[str, ...] = ()
    connectors: tuple[str, ...] = ()
    """If it goes only with some."""
    never_with: tuple[str, ...] = ()


class Feature:
    """The docstring says what it adds. Each draw is given what the features before it have made."""

    name: ClassVar[str]
    frequency: Literal["common", "usual", "model", "side", "rare", "optional", "engine"] = "usual"
    """Nearly every server runs the common ones, and most others act through them. Another model,
    or another kind of worker, splits the search. A side path is left out of most episodes. An
    episode has at most one rare feature. An optional one goes with any other, and changes little of
    what an episode does. The whole engine is slow, so a plan gives it a set share."""
    keys: Sequence[str] = ()
    """Any of them shows that a scenario has it."""
    other_keys: Sequence[str] = ()
    """These are dropped along with it."""
    options: Sequence[Option] = ()
    needs: Sequence[str] = ()
    """Each may be "this or that"."""
    needs_beside: Sequence[tuple[str, str]] = ()
    """Beside the first of each pair, it needs the second."""
    excludes: Sequence[str] = ()
    one_of: Literal["connector", "model"] | None = None
    """An episode has at most one feature of each."""
    connectors: tuple[str, ...] = ()
    """The kinds that it goes with, if not all."""
    exercised_by: Sequence[str] = ()
    """Situations that its episodes must reach for it to count as checked, with "or" as above."""
    # With so few episodes, a rare or optional one should mostly have what it acts through.
    thrives_on: Sequence[str] = ()
    seldom_with: Sequence[str] = ()
    weight = 1
    # What the draw of a configuration begins with.
    block_sizes: Sequence[int] = ()
    drafters: Sequence[Drafter] = ()
    ranks = 1
    crowded_percent = 25
    has_landings = False

    def is_in(self, scenario: Scenario) -> object:
        """For what no key shows."""
        return False

    def draw_layers(self, choose: Choices, drawn: Deployment, layers: Layers) -> Layers:
        return layers

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        return node

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        return config

    def draw_limits(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        """Every budget and pool has room for any request by now."""
        return config

    def draw_events(self, choose: Choices, workload: Workload) -> list[EventKind]:
        """Its kinds of event, each as often as its weight. It may set how the workload leans."""
        return []

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        return arrive

    def simpler(self, scenario: Scenario) -> Iterator[Scenario]:
        """For the shrinker, which passes over those that are illegal or no smaller."""
        keys = (*self.keys, *self.other_keys)
        yield without(scenario, keys)
        yield from (without(scenario, [key]) for key in keys)
