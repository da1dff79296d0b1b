"""Episodes at production sizes, each built around one edge of a rule."""

from collections.abc import Collection

from msgspec.structs import replace

from pagedcheck.properties.generate.configs import draw_config
from pagedcheck.properties.generate.histories import History
from pagedcheck.properties.generate.swarm import draw_features
from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import Config, NodeConfig
from pagedcheck.spec.features import FEATURE
from pagedcheck.spec.room import make_room
from pagedcheck.spec.rule_edges import MAX_OUTPUTS, Edge
from pagedcheck.spec.scenario import Arrive, Event, Scenario, Tick, text_token

_MAX_EVENTS = 14


def scenario_at(choose: Choices, edge: Edge, allowed: Collection[str]) -> Scenario:
    """The edge fixes the sizes and the first two requests. The usual grammar draws the rest."""
    usual = [name for name in allowed if FEATURE[name].frequency != "rare"]
    features = draw_features(choose, usual, edge.features)
    config = _config(choose, edge, features)
    history = History(config, features)
    prompt = tuple(map(text_token, range(edge.prompt_len)))
    first = replace(
        history.arrive(choose),
        prompt=prompt,
        max_tokens=edge.max_tokens,
        min_tokens=0,
        stop_at=None,
        prefix_len=0,
        external_tokens=edge.split if "connector" in features else 0,
    )
    parting = prompt[: edge.split] + (1,) * (edge.prompt_len - edge.split)
    second = replace(history.arrive(choose), prompt=choose.pick((prompt, parting)), prefix_len=0)
    history.arrivals = [first, second]
    others = history.draw_events(choose)[: _MAX_EVENTS * len(config.nodes)]
    events = first, Tick(choose.integer(1, 6), choose.pick(tuple(config.nodes))), second, *others
    return Scenario(config, tuple(map(_shortened, events)))


def _config(choose: Choices, edge: Edge, features: frozenset[str]) -> Config:
    config = draw_config(choose, features, edge.block_size, edge.drafter)
    windowed = [name for name in ("sliding-window", "chunked-local") if name in edge.features]

    def resize(node: NodeConfig) -> NodeConfig:
        return replace(
            node,
            token_budget=edge.split,
            long_prefill_threshold=node.long_prefill_threshold and edge.split,
            num_drafts=edge.num_drafts if edge.drafter else node.num_drafts,
            num_blocks=0,
        )

    groups = (replace(g, window=edge.window) if g.kind in windowed else g for g in config.groups)
    unit = config.match_unit and edge.block_size // 2
    config = replace(config, max_model_len=edge.max_model_len, match_unit=unit, groups=(*groups,))
    config, spare = make_room(config.map_nodes(resize)), choose.pick((1, 2, 3))
    return config.map_nodes(lambda node: replace(node, num_blocks=spare * node.num_blocks))


def _shortened(event: Event) -> Event:
    """Decoding through a block of 512 would take as many steps, and show nothing new."""
    if not isinstance(event, Arrive):
        return event
    return replace(
        event,
        max_tokens=min(event.max_tokens, MAX_OUTPUTS),
        min_tokens=min(event.min_tokens, MAX_OUTPUTS),
        media=tuple(item for item in event.media if item.end <= len(event.prompt)),
    )
