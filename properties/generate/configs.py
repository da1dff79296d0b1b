"""Draws a configuration: small sizes and tight pools, and what each of its features adds."""

from functools import partial

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import CacheGroup, Config, NodeConfig
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.features import declared
from pagedcheck.spec.features.base import Deployment, Layers
from pagedcheck.spec.room import make_room


def draw_config(
    choose: Choices, names: frozenset[str], size: int = 0, drafter: Drafter | None = None
) -> Config:
    """The block size and the drafter are drawn too, unless they are given."""
    features = declared(names)
    sizes = next((each.block_sizes for each in features if each.block_sizes), (2, 2, 3, 4, 4, 4, 8))
    drafters = min((each.drafters for each in features if each.drafters), key=len, default=())
    ranks, size = max((each.ranks for each in features), default=1), size or choose.pick(sizes)
    drafter = (drafter or choose.pick(drafters)) if "spec" in names else None

    def draw_node(own: frozenset[str]) -> NodeConfig:
        node, on_it = NodeConfig(0, 0, choose.pick((1, 2, 2, 3, 3, 4, 6))), deployment(own)
        for feature in declared(own):
            node = feature.draw_node(choose, on_it, node)
        return node

    def deployment(own: frozenset[str]) -> Deployment:
        return Deployment(own, size * ranks, ranks, drafter, draw_node)

    drawn = deployment(names)
    layers: Layers = (CacheGroup("full", drawn.block_size),)
    for feature in features:
        layers = feature.draw_layers(choose, drawn, layers)
    blocks = choose.integer(2, choose.pick((5, 7, 7, 12)))
    context = max(drawn.block_size * blocks + choose.integer(-1, 2), 6)
    config = Config(context, layers, draw_node(names))
    for feature in features:
        config = feature.draw_config(choose, drawn, config)

    # Budgets and pools start from the least that has room for any request.
    is_crowded = choose.chance(max((each.crowded_percent for each in features), default=25))
    config = make_room(config).map_nodes(partial(_loosen, choose, config))
    adjust = partial(_crowd, choose, size) if is_crowded else partial(_pad_pool, choose)
    config = make_room(make_room(config).map_nodes(adjust))
    for feature in features:
        config = feature.draw_limits(choose, drawn, config)
    return config


def _loosen(choose: Choices, config: Config, node: NodeConfig) -> NodeConfig:
    size = config.groups[0].block_size
    extra = choose.pick((1, size, 2 * size, 3 * size, config.max_model_len))
    return replace(node, token_budget=node.token_budget + choose.integer(0, extra))


def _crowd(choose: Choices, size: int, node: NodeConfig) -> NodeConfig:
    """Many requests grow side by side in the smallest pool, so that a step must take some back."""
    node = replace(node, num_blocks=0, max_requests=max(node.max_requests, 3))
    if not node.chunked_prefill:
        return node
    share = choose.integer(1, 2 * size + 1)
    return replace(
        node,
        long_prefill_threshold=share,
        token_budget=max(node.token_budget, choose.integer(share + 1, 3 * share)),
        admit_whole_prompt=choose.chance(50),
    )


def _pad_pool(choose: Choices, node: NodeConfig) -> NodeConfig:
    extra = choose.pick((0, 0, 2, node.num_blocks // 2, node.num_blocks, 3 * node.num_blocks))
    return replace(node, num_blocks=node.num_blocks + choose.integer(0, extra))
