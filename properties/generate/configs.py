"""The grammar of configurations: small sizes, tight pools and a random subset of features."""

from collections.abc import Collection
from typing import Any, get_args

from msgspec.structs import replace

from pagedcheck.properties.generate.layers import Layers, draw_layers
from pagedcheck.properties.generate.rare import CONNECTORS, conflicts, with_rare_features
from pagedcheck.properties.generate.room import make_room, tighten
from pagedcheck.spec.choices import Choices, SeededChoices
from pagedcheck.spec.config import (
    ADMISSION_SWITCHES,
    PD_CONNECTORS,
    Config,
    ConnectorConfig,
    NodeConfig,
    Role,
)
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.features import FEATURES, PREREQUISITES, RARE_FEATURES, RIDERS, SIDE_FEATURES
from pagedcheck.spec.layout import Layout

# Nearly every server runs these, and most other features act through them.
_COMMON_FEATURES = ("prefix-cache", "chunked-prefill", "spec", "async")
# Each of these changes the model, and so splits the search rather than adding to it.
_MODEL_FEATURES = ("sliding-window", "chunked-local", "mamba")
_USUAL_FEATURES = tuple(name for name in FEATURES if name not in (*RARE_FEATURES, *RIDERS))
_SEEDS = 1 << 20


def draw_features(
    choose: Choices, allowed: Collection[str], required: Collection[str] = ()
) -> frozenset[str]:
    """Swarm testing: one feature left out often uncovers what another would hide."""
    # One draw gives the density, and the seed of the rare features.
    has_rare = any(name not in _USUAL_FEATURES for name in allowed)
    draw = choose.integer(0, 3 * _SEEDS - 1) if len(allowed) > 4 or has_rare else 0
    density = (25, 45, 65)[draw // _SEEDS] if len(allowed) > 4 else 70
    side_density = choose.pick((0, 15, 30)) if len(allowed) > 12 else density
    chosen = set()
    for name in _USUAL_FEATURES:
        percent = side_density if name in SIDE_FEATURES else density
        if name in _COMMON_FEATURES:
            percent = min(density + 20, 85)
        elif name in _MODEL_FEATURES and len(allowed) > 8:
            percent = density // 2
        if name in allowed and choose.chance(percent):
            chosen.add(name)
    if has_rare:
        chosen = with_rare_features(SeededChoices(f"rare {draw}"), chosen, allowed, required)
    if required:
        chosen = {name for name in chosen if not conflicts(name, required)}.union(required)
    if "pooling" in chosen:
        chosen = {name for name in chosen if not conflicts(name, ["pooling"])}
    if connectors := [name for name in CONNECTORS if name in chosen]:
        chosen -= set(connectors) - {choose.pick(connectors)}
    if {"mamba", "offloading"} <= chosen:
        # States are offloaded only where they are cached.
        chosen = chosen | {"prefix-cache"} if "prefix-cache" in allowed else chosen - {"mamba"}
    if {"mamba", "prefix-cache"} <= chosen:
        chosen.add("chunked-prefill")
    if "partial-hits" in chosen and "mamba" in chosen:
        chosen -= {"sliding-window", "chunked-local"}
    return frozenset(
        name
        for name in chosen
        if all(chosen.intersection(options) for options in PREREQUISITES.get(name, ()))
    )


def draw_config(
    choose: Choices, features: frozenset[str], size: int = 0, drafter: Drafter | None = None
) -> Config:
    """The block size and the drafter are drawn too, unless they are given."""
    sizes = (4, 6, 8) if "partial-hits" in features else (2, 2, 3, 4, 4, 4, 8)
    ranks = 2 if "context-parallel" in features else 1
    size = (size or choose.pick(sizes)) * ranks
    drafters = ("dflash", "dspark") if "draft-window" in features else get_args(Drafter)
    if "reference-window" in features:
        drafters = ("ngram", "suffix")
    drafter = (drafter or choose.pick(drafters)) if "spec" in features else None
    groups = draw_layers(choose, features, size, drafter)
    connector = _draw_connector(choose, features, groups)
    size //= ranks
    # Real blocks of states are hundreds of tokens, and no step's drafts fill one.
    caches_states = {"mamba", "prefix-cache"} <= features and "tight-limits" not in features
    most_drafts = min(4, size - 1) if caches_states else 4
    config = Config(
        max_model_len=max(
            size * ranks * choose.integer(2, choose.pick((5, 7, 7, 12))) + choose.integer(-1, 2), 6
        ),
        groups=groups,
        main=_draw_node(choose, features, size * ranks, most_drafts),
        drafter=drafter,
        connector=connector,
        match_unit=choose.pick((size // 2, 2, 1)) if "partial-hits" in features else 0,
        pooling="pooling" in features,
        audits_memory="host-memory" in features,
        context_parallel=ranks,
        encoder_only="encoder-only" in features,
    )
    if "scheduler-classes" in features:
        config = _with_another_scheduler(choose, config)
    # With cached states, vLLM aligns chunks only where it can save a state inside one.
    may_align = "mamba-checkpoints" in features or "prefix-cache" not in features
    if {"layers", "mamba", "chunked-prefill"} <= features and may_align and choose.chance(40):
        config = replace(config, chunk_alignment=2)
    if "mamba-checkpoints" in features:
        junctions = config.match_unit > 0 and choose.chance(50)
        alignment = choose.pick((1, 1, 2, 0 if junctions else size))
        config = replace(config, checkpoint_alignment=alignment, junction_checkpoints=junctions)
    if "multimodal" in features:
        largest = min(choose.integer(1, 3 * size), config.max_model_len)
        config = replace(config, max_media=largest)
        # Often with neither option, which a release that lacks them can run too.
        if "encoder-cache" in features and choose.chance(60):
            spare = choose.pick((0, 0, largest, 3 * size))
            config = replace(config, encoder_connector=True, spare_media=spare)
    if "pd" in features:
        config = _add_prefill_node(choose, features, config, most_drafts)
    config = _with_limits(choose, features, make_room(config), size)
    if "tight-limits" not in features or (config.has_group("mamba") and choose.chance(25)):
        return config
    name = choose.pick(tuple(config.nodes))
    return replace(config, **{name: tighten(choose, Layout(config, name), "admission" in features)})


def _with_limits(choose: Choices, features: frozenset[str], config: Config, size: int) -> Config:
    """Budgets and pools, from the least that has room for any request."""
    nodes = {name: _loosen(choose, Layout(config, name)) for name in config.nodes}
    config = make_room(replace(config, **nodes))
    if "encoder-cache" in features and choose.chance(70):
        return make_room(replace(config, main=_interleave(choose, config.main, size)))
    # A store is read only once the pool has lost what it holds.
    if choose.chance(50 if "offloading" in features else 25):
        return make_room(
            replace(config, **{k: _crowd(choose, n, size) for k, n in config.nodes.items()})
        )
    return replace(config, **{name: _pad_pool(choose, n) for name, n in config.nodes.items()})


def _with_another_scheduler(choose: Choices, config: Config) -> Config:
    node = replace(config.main, scheduler=choose.pick(("prefix-lm", "prefix-lm", "diffusion")))
    caches_states = node.prefix_cache and config.has_group("mamba")
    if node.scheduler == "prefix-lm" and not caches_states and choose.chance(70):
        # As its models do, since a prefix must be computed in one step.
        node = replace(node, chunked_prefill=False, admit_whole_prompt=True)
    return replace(config, main=node)


def _draw_connector(
    choose: Choices, features: frozenset[str], groups: Layers
) -> ConnectorConfig | None:
    recompute = "load-failure" in features and choose.chance(60)
    if "pd" in features:
        kind = choose.pick(("nixl-pull", *PD_CONNECTORS))
        return ConnectorConfig(
            kind,
            role=choose.pick(("kv_consumer", "kv_both")),
            recompute_failures=recompute,
            host_buffer=kind != "mooncake" and choose.chance(30),
        )
    if "connector" in features:
        role: Role = choose.pick(("kv_consumer", "kv_both", "kv_both", "kv_producer"))
        return ConnectorConfig(
            "simulated",
            role=role,
            recompute_failures=recompute,
            sync_loads=choose.chance(35),
            rounding=choose.pick(("exact", "down", "up")),
            delay_sends="never"
            if role == "kv_consumer"
            else choose.pick(("never", "finished", "always")),
            loads_as_producer=role == "kv_producer" and choose.chance(40),
        )
    if "hisparse" in features:
        host, hot = choose.pick((1, 16, 48)), choose.integer(1, 3)
        return ConnectorConfig("hisparse", role="kv_both", store_blocks=host, hot_blocks=hot)
    if "offloading" not in features:
        return None
    if {group.kind for group in groups} == {"full"} and choose.chance(50):
        return ConnectorConfig("mooncake-store", role="kv_both")
    return ConnectorConfig(
        "offloading",
        role="kv_both",
        store_blocks=choose.pick((32, 8, 3)),
        stores_decodes=choose.chance(40),
        store_threshold=2 if choose.chance(15) else 0,
        sync_load_blocks=choose.pick((64, 64, 2)) if choose.chance(30) else 0,
        eviction="arc" if choose.chance(20) else "lru",
    )


def _draw_node(
    choose: Choices, features: frozenset[str], size: int, most_drafts: int
) -> NodeConfig:
    """A node with no budget and no pool yet."""
    caching, chunked = "prefix-cache" in features, "chunked-prefill" in features
    stages = choose.pick((2, 2, 3)) if "pipeline" in features else 1
    caches_states = caching and "mamba" in features  # vLLM must then be free to end a chunk.
    retention = None
    if caching and not features.isdisjoint(("sliding-window", "mamba", "draft-window")):
        retention = choose.pick((None, 0, None, 0, 2 * size))
    node = NodeConfig(
        num_blocks=0,
        token_budget=0,
        max_requests=choose.pick((1, 2, 2, 3, 3, 4, 6)),
        prefix_cache=caching,
        chunked_prefill=chunked,
        long_prefill_threshold=choose.integer(1, 3 * size) if chunked and choose.chance(40) else 0,
        priority="priority" in features,
        async_steps=(2 if stages == 1 and choose.chance(20) else 1) if "async" in features else 0,
        pipeline_stages=min(stages, 2) if "async" in features else stages,
        num_drafts=choose.integer(1, most_drafts) if "spec" in features else 0,
        admit_whole_prompt=not (chunked and choose.chance(40)),
        retention_interval=retention,
        kv_events="kv-events" in features,
        max_adapters=choose.pick((1, 1, 2)) if "lora" in features else 0,
        whole_media="multimodal" in features and choose.chance(25) and not caches_states,
        stats="stats" in features,
        dynamic_drafts="dynamic-drafts" in features,
    )
    if "engine-options" in features:
        node = _with_engine_options(choose, node, size)
    return _with_admission_switches(choose, node, size) if "admission" in features else node


def _with_engine_options(choose: Choices, node: NodeConfig, size: int) -> NodeConfig:
    if choose.chance(30):
        return replace(node, hash_algorithm="sha256_cbor")
    if node.pipeline_stages > 1:
        return replace(node, microbatch_tokens=choose.integer(1, 2 * size))
    return replace(node, prefill_hold=True)


def _with_admission_switches(choose: Choices, node: NodeConfig, size: int) -> NodeConfig:
    switches: dict[str, Any] = {
        "watermark": choose.pick((10, 30, 60)),
        "cache_aware_window": choose.integer(2, 4),
        "max_active_requests": choose.integer(1, node.max_requests),
        "max_loads": choose.integer(1, 2),
        "max_loads_per_step": choose.integer(1, 2),
        "adaptive_threshold": True,
        "max_scheduled_tokens": choose.integer(1, 2 * size),
    }
    surely = choose.pick(ADMISSION_SWITCHES)
    node = replace(node, **{k: v for k, v in switches.items() if k == surely or choose.chance(25)})
    return (
        replace(node, cache_aware_usage=choose.pick((50, 0))) if node.cache_aware_window else node
    )


def _add_prefill_node(
    choose: Choices, features: frozenset[str], config: Config, most_drafts: int
) -> Config:
    """The two sides differ wherever the handshake lets them: two faults may cancel otherwise."""
    connector = config.connector
    assert connector is not None
    optional = {"priority", "async", "kv-events"}
    if "mamba" not in features:
        optional |= {"prefix-cache", "chunked-prefill"}
    own = features - {name for name in sorted(optional & features) if choose.chance(25)}
    if "prefix-cache" not in own:
        own -= {"kv-events"}
    prefill = _draw_node(choose, own, max(g.block_size for g in config.groups), most_drafts)
    prefill = replace(prefill, scheduler=config.main.scheduler)
    if choose.chance(50):
        prefill = replace(prefill, num_drafts=config.main.num_drafts)
    elif config.drafter and choose.chance(20):
        if choose.chance(70):
            prefill = replace(prefill, num_drafts=0, dynamic_drafts=False)
        else:
            config = replace(config, main=replace(config.main, num_drafts=0, dynamic_drafts=False))
    if connector.kind.startswith("nixl") and "pipeline" in features:
        if "mamba" in features:  # NIXL takes no pipeline there.
            prefill = replace(prefill, pipeline_stages=1)
        main = replace(config.main, pipeline_stages=1)
        config = replace(config, main=main, connector=replace(connector, role="kv_consumer"))
    return replace(config, prefill=prefill)


def _loosen(choose: Choices, layout: Layout) -> NodeConfig:
    node, size = layout.node, layout.groups[0].block_size
    extra = choose.pick((1, size, 2 * size, 3 * size, layout.max_model_len))
    return replace(node, token_budget=node.token_budget + choose.integer(0, extra))


def _crowd(choose: Choices, node: NodeConfig, size: int) -> NodeConfig:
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


def _interleave(choose: Choices, node: NodeConfig, size: int) -> NodeConfig:
    """A crowd whose prompts all advance by small chunks, so that victims are caught mid-prompt."""
    share = choose.integer(1, size)
    return replace(
        node,
        num_blocks=0,
        max_requests=max(node.max_requests, 3),
        long_prefill_threshold=share,
        token_budget=share * choose.integer(2, 4) + node.num_drafts,
        admit_whole_prompt=not node.chunked_prefill,
    )


def _pad_pool(choose: Choices, node: NodeConfig) -> NodeConfig:
    extra = choose.pick((0, 0, 2, node.num_blocks // 2, node.num_blocks, 3 * node.num_blocks))
    return replace(node, num_blocks=node.num_blocks + choose.integer(0, extra))
