"""Which scenarios are legal: those that mean something, within sizes that a machine can take.

Whether a server starts with a configuration is for the engine under test to say.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from pagedcheck.spec.config import (
    MAX_GROUPS,
    MAX_TENSOR_PARALLEL,
    PD_CONNECTORS,
    RARE_KINDS,
    STORE_CONNECTORS,
    CacheGroup,
    Config,
)
from pagedcheck.spec.drafters import lookahead
from pagedcheck.spec.features import features_of
from pagedcheck.spec.features.keys import keys_of
from pagedcheck.spec.features.workers import ConnectorWorkers
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.scenario import (
    Allocate,
    Arrive,
    Event,
    Fault,
    Land,
    Media,
    ResetCache,
    Scenario,
    Tick,
    Wait,
)

# Far above any shrunk trace, and low enough that a hostile one can't exhaust a machine.
MAX_EVENTS = 10_000
MAX_TICKS = 100_000
MAX_BLOCKS = 100_000
MAX_MODEL_LEN = 32_768
MAX_BLOCK_SIZE = 4_096
MAX_POOL_SLOTS = 10_000_000
MAX_REQUEST_SLOTS = 5_000_000
MAX_DRAFTS = 16
MAX_STEPS_IN_FLIGHT = 8
MAX_TOKEN = 999_999
MAX_ADAPTERS = 8
MAX_TURNS = 100
MAX_CLIENTS = 8
MAX_RANKS = 2
MAX_PAGE = 4
MAX_MIRRORED_SLOTS = 20_000
MAX_STORED = 1_000

SCRIPTED_FEATURES = (
    "prefix-cache",
    "sliding-window",
    "chunked-local",
    "mamba",
    "partial-hits",
    "cache-reset",
)
"""Those that need nothing of a scheduler."""

Claims = Iterator[tuple[bool, str]]


def first_problem(scenario: Scenario) -> str | None:
    found = first_problem_and_place(scenario)
    return found[0] if found else None


def first_problem_and_place(scenario: Scenario) -> tuple[str, str] | None:
    # Claims are made lazily, so each may rely on those before it.
    for place, claims in _parts(scenario):
        for holds, claim in claims:
            if not holds:
                return claim, place
    return None


def _within(name: str, value: int, low: int, high: int) -> tuple[bool, str]:
    return low <= value <= high, f"{name} must be from {low} to {high}, not {value}"


def _parts(scenario: Scenario) -> Iterator[tuple[str, Claims]]:
    """The claims about each part of a trace, with its path in the file."""
    config = scenario.config
    for index, group in enumerate(config.groups):
        yield f"config.groups[{index}]", _group(group)
    yield "config", _model(config)
    yield "config.connector", _connector(config)
    yield "config", chain(_rare_models(config), _runner(config), _real_workers(config))
    for name in config.nodes:
        yield f"config.{name}", _node(Layout(config, name))
    yield "events", _sizes(scenario)
    for index, event in enumerate(scenario.events):
        yield f"events[{index}]", _event(event, config)
    yield "the trace", _scripted(scenario)


def _group(group: CacheGroup) -> Claims:
    yield _within("block_size", group.block_size, 1, MAX_BLOCK_SIZE)
    if group.kind in ("full", "mamba", "ring"):
        yield group.window == 0, f"a {group.kind} group has no window"
    else:
        yield _within("window", group.window, 2, MAX_MODEL_LEN)
    yield _within("page", group.page, 1, MAX_PAGE)
    yield group.precision != "mixed", "a layer has one precision"
    yield group.kind == "sliding-window" or not group.reads_first, "reads_first is for windows"


def _model(config: Config) -> Claims:
    groups = config.groups
    yield _within("max_model_len", config.max_model_len, 2, MAX_MODEL_LEN)
    yield _within("the number of groups", len(groups), 1, MAX_GROUPS)
    yield _within("context_parallel", config.context_parallel, 1, MAX_RANKS)
    for group in groups:
        if group.follows_tokens:
            whole = group.block_size % config.context_parallel == 0
            yield whole, "the ranks of context_parallel must have equal shares of a block"
    if any(group.fixed_blocks for group in groups) or lookahead(config.drafter, 1).slots:
        has_attention = any(group.follows_tokens for group in groups)
        yield has_attention, "a drafter with weights, a ring or cross-attention needs attention"

    caching = [node.prefix_cache for node in config.nodes.values()]
    if config.has_group("mamba"):
        yield len(set(caching)) == 1, "with mamba both nodes must agree on prefix_cache"
    if config.has_group("cross-attention"):
        yield not any(caching), "cross-attention rules out prefix_cache"
    if config.match_unit:
        sizes = {group.block_size for group in groups}
        yield config.has_group("mamba"), "match_unit is for mamba states"
        yield all(caching), "match_unit needs prefix_cache"
        yield _within("match_unit", config.match_unit, 1, min(sizes) - 1)
    yield _within("max_media", config.max_media, 0, config.max_model_len)
    if not config.emits_tokens:
        is_plain = config.drafter is None and config.prefill is None
        yield is_plain, "a model that emits no tokens has no drafter and no prefill node"
    if config.encoder_only:
        yield config.max_media > 0, "encoder_only needs max_media"
        yield config.connector is None and not config.pooling, "an encoder-only node has no KV"
    if config.has_group("cross-attention"):
        yield not config.max_media, "cross-attention has an encoder of its own"
    has_lora = {node.max_adapters > 0 for node in config.nodes.values()}
    yield len(has_lora) == 1, "both nodes need LoRA"
    drafts = [node.num_drafts for node in config.nodes.values()]
    yield (config.drafter is None) == (not any(drafts)), "drafter and num_drafts go together"


def _rare_models(config: Config) -> Claims:
    kinds, node, connector = [group.kind for group in config.groups], config.main, config.connector
    for group in config.groups:
        if (kind := group.kind) not in RARE_KINDS:
            continue
        beside = [] if kind == "reference-window" else ["full"]
        yield kinds == [*beside, kind], f"the groups of such a model are {[*beside, kind]}"
        yield group.block_size == config.groups[0].block_size, f"{kind} needs equal block sizes"
        movable = kind == "ring" and connector is not None and connector.kind == "simulated"
        yield connector is None or movable, f"this connector is not modelled with {kind}"
        if kind == "reference-window":
            yield not node.prefix_cache, "a reference window rules out prefix_cache"
        elif kind == "draft-window":
            yield config.drafter in ("dflash", "dspark"), "a draft window needs dflash or dspark"
        elif kind == "replayed-window":
            whole = group.block_size > 1 and group.window % group.block_size == 0
            yield whole, "a replayed window must be whole blocks of two tokens or more"
            yield config.drafter is None, "a drafter is not modelled with a replayed window"
    yield _within("checkpoint_alignment", config.checkpoint_alignment, 0, MAX_BLOCK_SIZE)
    if config.checkpoint_alignment:
        yield "mamba" in kinds and node.prefix_cache, "checkpoints are for cached mamba states"
    yield _within("chunk_alignment", config.chunk_alignment, 0, MAX_BLOCK_SIZE * ("mamba" in kinds))
    if config.junction_checkpoints:
        yield config.match_unit > 0, "junction_checkpoints needs match_unit"
    yield _within("spare_media", config.spare_media, 0, MAX_MODEL_LEN if config.max_media else 0)
    if config.encoder_connector:
        yield config.max_media > 0, "encoder_connector needs max_media"
    if connector is not None and config.is_tiered:
        yield kinds == ["full"], "hisparse is modelled for one full group only"
        yield connector.role == "kv_both", "hisparse needs the role kv_both"
        yield not node.kv_events, "kv_events is not modelled with hisparse"
        yield _within("hot_blocks", connector.hot_blocks, 1, MAX_BLOCKS)
        yield _within("store_blocks", connector.store_blocks, 1, MAX_BLOCKS)
        slots = connector.store_blocks * config.groups[0].block_size
        yield _within("store_blocks times block_size", slots, 1, MAX_POOL_SLOTS)


def _runner(config: Config) -> Claims:
    if not config.runner:
        yield config.cuda_graphs == "none", "cuda_graphs needs runner"
        yield config.has_real_workers or not config.device_lags, "device_lags needs runner"
        for name in ("mrope", "rebuilds_metadata", "verified_rows"):
            yield not getattr(config, name), f"{name} needs runner"
        return
    yield not config.mrope or config.max_media > 0, "mrope needs max_media"
    yield _within("verified_rows", config.verified_rows, 0, MAX_BLOCKS)
    node = config.main
    for name, is_on in (
        ("a modelled connector", config.connector and not config.has_real_workers),
        ("an encoder connector", config.encoder_connector),
        ("several ranks", node.pipeline_stages > 1 or config.context_parallel > 1),
        ("this kind of layer", config.has_group("cross-attention", *RARE_KINDS)),
        ("this kind of engine", config.encoder_only or node.prefill_hold),
        ("another scheduler class", node.scheduler != "default"),
    ):
        yield not is_on, f"runner does not go with {name}"


def _scripted(scenario: Scenario) -> Claims:
    if not scenario.config.scripted:
        yield not any(isinstance(e, Allocate) for e in scenario.events), "allocate needs scripted"
        return
    others = sorted(set(features_of(scenario)) - {"chunked-prefill", *SCRIPTED_FEATURES})
    yield not others, f"scripted does not go with {', '.join(others)}"
    node = scenario.config.main
    is_free = node.chunked_prefill and not node.admit_whole_prompt
    yield is_free, "scripted needs chunked_prefill, without admit_whole_prompt"


def _real_workers(config: Config) -> Claims:
    connector, nodes = config.connector, config.nodes.values()
    keys = keys_of(Scenario(config, ())).intersection(ConnectorWorkers.other_keys)
    if connector is None or not connector.real_workers:
        yield not keys, f"{min(keys, default='')} needs real_workers"
        yield (
            not connector or connector.kind != "simple-offload",
            "simple-offload needs real_workers",
        )
        return
    kind, is_pair = connector.kind, config.prefill is not None
    yield kind in (*PD_CONNECTORS, *STORE_CONNECTORS), f"{kind} has no worker half that can run"
    is_flat = config.context_parallel == 1 and all(node.pipeline_stages == 1 for node in nodes)
    yield is_flat, "real_workers does not go with a pipeline or with context_parallel"
    of_memory = sorted(key for key in keys if not key.startswith("connector."))
    yield not (config.runner and of_memory), f"runner does not go with {of_memory}"
    for name, kinds in (
        ("decode_host_buffer", ("nixl-pull", "nixl-push")),
        ("bidirectional", ("nixl-pull",)),
        ("concurrent_proxy", ("nixl-push", "mooncake")),
        ("layerwise", ("mooncake",)),
        ("blocks_per_chunk", ("offloading",)),
        ("disk_tier", ("offloading",)),
        ("lazy_stores", ("simple-offload",)),
    ):
        yield kind in kinds or f"connector.{name}" not in keys, f"{name} is not for {kind}"
    yield _within("blocks_per_chunk", connector.blocks_per_chunk, 1, MAX_PAGE)
    yield _within("store_blocks", connector.store_blocks, kind == "simple-offload", MAX_STORED)
    shares = (1, 2, MAX_TENSOR_PARALLEL)
    yield config.kv_heads in shares, f"kv_heads must be one of {shares}"
    yield config.kv_heads == 1 or not config.mla, "mla has one head"
    yield len({node.num_drafts for node in nodes}) == 1, "real workers need equal num_drafts"
    if config.prefill is not None:
        layouts = config.main.kv_layout, config.prefill.kv_layout
        permutes = kind == "nixl-pull" and layouts == ("LBNHC", "LBHNC") and not config.is_hybrid
        yield permutes or len(set(layouts)) == 1, "only NIXL pull takes LBHNC into LBNHC"
    size = math.lcm(*(group.block_size for group in config.groups))
    for node in nodes:
        yield node.tensor_parallel in shares, f"tensor_parallel must be one of {shares}"
        scales = is_pair and node is config.main and not config.has_group("mamba")
        yield _within("block_scale", node.block_scale, 1, MAX_PAGE if scales else 1)
        slots = node.num_blocks * size * node.block_scale
        yield _within("with real workers, the slots of a pool", slots, 1, MAX_MIRRORED_SLOTS)
        yield _within("kernel_block_size", node.kernel_block_size, 0, size)
        whole = all(g.block_size % (node.kernel_block_size or 1) == 0 for g in config.groups)
        yield whole, "kernel_block_size must divide each block"


def _connector(config: Config) -> Claims:
    connector = config.connector
    is_pd = connector is not None and connector.kind in PD_CONNECTORS
    yield is_pd == (config.prefill is not None), "a P/D connector and a prefill node go together"
    if connector is None:
        return
    kind = connector.kind
    if is_pd:
        yield connector.role != "kv_producer", "a decode node can't be kv_producer"
    yield kind.startswith("nixl") or not connector.host_buffer, "host_buffer is for NIXL"
    if kind == "offloading":
        yield _within("store_blocks", connector.store_blocks, 1, MAX_BLOCKS)
        yield connector.role == "kv_both", "offloading needs the role kv_both"
        yield _within("store_threshold", connector.store_threshold, 0, MAX_EVENTS)
        yield _within("sync_load_blocks", connector.sync_load_blocks, 0, MAX_BLOCKS)
    else:
        has_store = config.is_tiered or connector.real_workers
        yield has_store or not connector.store_blocks, "store_blocks is for offloading"
        tuned = connector.store_threshold or connector.sync_load_blocks
        tuned = tuned or (connector.stores_decodes and not connector.real_workers)
        yield not tuned and connector.eviction == "lru", f"{kind} takes no option of offloading"
    yield config.is_tiered or not connector.hot_blocks, "hot_blocks is for hisparse"
    if kind == "mooncake-store" and not connector.real_workers:
        is_plain = config.has_group("full") and not config.is_hybrid
        yield is_plain, "mooncake-store is modelled for one full group only"
    if kind != "simulated":
        plain = connector.rounding == "exact" and connector.delay_sends == "never"
        plain = plain and not (connector.sync_loads or connector.loads_as_producer)
        yield plain, f"{kind} takes no option of the simulated one"


def _node(layout: Layout) -> Claims:
    node, config = layout.node, layout.config
    yield _within("num_drafts", node.num_drafts, 0, MAX_DRAFTS)
    yield _within("async_steps", node.async_steps, 0, MAX_STEPS_IN_FLIGHT)
    yield _within("pipeline_stages", node.pipeline_stages, 1, MAX_STEPS_IN_FLIGHT)
    yield _within("max_requests", node.max_requests, 1, MAX_EVENTS)
    yield _within("token_budget", node.token_budget, 1, MAX_POOL_SLOTS)
    yield _within("num_blocks", node.num_blocks, 1, MAX_BLOCKS)
    slots = node.num_blocks * max(group.block_size for group in config.groups)
    yield _within("num_blocks times block_size", slots, 1, MAX_POOL_SLOTS)
    yield _within("long_prefill_threshold", node.long_prefill_threshold, 0, MAX_MODEL_LEN)
    yield _within("max_adapters", node.max_adapters, 0, MAX_ADAPTERS)
    yield config.max_media > 0 or not node.whole_media, "whole_media needs max_media"
    yield node.num_drafts > 0 or not node.dynamic_drafts, "dynamic_drafts needs a drafter"
    for name in ("max_scheduled_tokens", "microbatch_tokens"):
        yield _within(name, getattr(node, name), 0, MAX_POOL_SLOTS)
    yield _within("watermark", node.watermark, 0, 99)
    yield _within("cache_aware_usage", node.cache_aware_usage, 0, 100)
    for name in ("max_active_requests", "cache_aware_window", "max_loads", "max_loads_per_step"):
        yield _within(name, getattr(node, name), 0, MAX_EVENTS)
    yield node.prefix_cache or not node.kv_events, "kv_events needs prefix_cache"
    if layout.recurrent and node.prefix_cache:
        yield node.chunked_prefill, "caching mamba states needs chunked_prefill"
    if node.retention_interval is not None:
        sparse = config.has_group("mamba", "sliding-window", "draft-window")
        yield sparse and node.prefix_cache, "retention_interval is for cached windows or states"
        yield _within("retention_interval", node.retention_interval, 0, MAX_MODEL_LEN)


def _sizes(scenario: Scenario) -> Claims:
    arrivals = scenario.arrivals
    yield _within("the number of events", len(scenario.events), 0, MAX_EVENTS)
    for name, count in Counter(arrive.request for arrive in arrivals).most_common(1):
        yield count == 1, f"each request may arrive only once, and {name[:64]!r} does {count} times"
    slots = len(arrivals) * scenario.config.max_model_len
    yield _within("requests times max_model_len", slots, 0, MAX_REQUEST_SLOTS)
    ticks = sum(event.times for event in scenario.events if isinstance(event, Tick))
    yield ticks <= MAX_TICKS, f"the times of all ticks must add up to {MAX_TICKS} at most"


def _event(event: Event, config: Config) -> Claims:
    if isinstance(event, Arrive):
        yield from _arrival(event, config)
    elif isinstance(event, Tick):
        yield _within("times", event.times, 1, MAX_TICKS)
    elif isinstance(event, ResetCache) and event.connector:
        kind = config.connector and config.connector.kind
        is_modelled = kind in (None, "simulated", "offloading")
        yield is_modelled or config.has_real_workers, f"a reset of {kind} is not modelled"
    elif isinstance(event, Allocate):
        yield _within("tokens", event.tokens, 0, MAX_MODEL_LEN)
    elif isinstance(event, Wait):
        yield config.has_real_workers, "wait needs real_workers"
        yield _within("seconds", event.seconds, 1, MAX_TICKS)
        yield _within("the times of a wait", event.times, 1, MAX_TURNS)
    elif isinstance(event, Fault):
        yield config.has_real_workers, "fault needs real_workers"
        can_restart = config.prefill is not None and not config.runner
        yield can_restart or event.kind != "restart", "a restart needs a simulated prefill node"
    elif isinstance(event, Land) and event.pick is not None:
        yield _within("pick", event.pick, 0, MAX_EVENTS)


def _arrival(arrive: Arrive, config: Config) -> Claims:
    yield _within("the length of a request's name", len(arrive.request), 1, 64)
    yield _within("the length of a prompt", len(arrive.prompt), 1, config.max_prompt_len)
    for token in (min(arrive.prompt), max(arrive.prompt), *arrive.samples):
        yield _within("a token", token, 1, MAX_TOKEN)
    yield _within("max_tokens", arrive.max_tokens, 1, MAX_MODEL_LEN)
    yield _within("min_tokens", arrive.min_tokens, 0, arrive.max_tokens)
    yield _within("stop_at", arrive.stop_at or 0, 0, MAX_MODEL_LEN)
    yield _within("priority", arrive.priority, -MAX_EVENTS, MAX_EVENTS)
    yield arrive.salt != "", "a salt must not be empty"
    yield len(arrive.accepts) > 0, "accepts must not be empty"
    for count in arrive.accepts + arrive.proposes:
        yield _within("a draft count", count, 0, MAX_DRAFTS)
    yield _within("external_tokens", arrive.external_tokens, 0, MAX_MODEL_LEN)
    yield _within("deferred_lookups", arrive.deferred_lookups, 0, 10)
    yield _within("adapter", arrive.adapter, 0, MAX_ADAPTERS if config.main.max_adapters else 0)
    yield _within("client", arrive.client, 0, MAX_CLIENTS)
    yield arrive.grammar or arrive.grammar_failure == "none", "grammar_failure needs a grammar"
    if arrive.has_options:
        yield config.emits_tokens, "a request that emits no tokens takes no options"
    yield not (arrive.skips_cache and arrive.disaggregated), "a P/D request can't skip the cache"
    yield from _media(arrive.media, len(arrive.prompt), config)
    if arrive.prefix_len:
        nodes = config.nodes.values()
        is_whole = all(node.scheduler == "prefix-lm" and not node.chunked_prefill for node in nodes)
        yield is_whole, "prefix_len needs the prefix-lm scheduler, without chunked_prefill"
        yield _within("prefix_len", arrive.prefix_len, 1, len(arrive.prompt))
        is_plain = config.emits_tokens and not (arrive.turns or arrive.media)
        yield is_plain, "prefix_len is for one turn of text that is to be continued"
    yield _within("the number of turns", len(arrive.turns), 0, MAX_TURNS)
    for turn in arrive.turns:
        yield _within("the length of a turn", len(turn), 1, config.max_prompt_len)
        yield from (_within("a token", token, 1, MAX_TOKEN) for token in (min(turn), max(turn)))
    for turn, options in zip(arrive.turns, arrive.turn_options, strict=False):
        yield _within("a turn's max_tokens", options.max_tokens, 1, MAX_MODEL_LEN)
        yield _within("its min_tokens", options.min_tokens, 0, options.max_tokens)
        yield from _media(options.media, len(turn), config)
    if arrive.turns:
        is_plain = config.emits_tokens and not (arrive.disaggregated or arrive.grammar)
        yield is_plain, "a streaming session can't pool, have a grammar or be disaggregated"
        is_rare = config.is_tiered or config.has_group(*RARE_KINDS)
        yield not is_rare, "a streaming session is not modelled on this kind of cache"
    yield config.emits_tokens or not arrive.grammar, "only tokens can follow a grammar"


def _media(items: Sequence[Media], num_tokens: int, config: Config) -> Claims:
    free_from = 0
    for item in items:
        yield _within("the length of a media item", item.length, 1, config.max_media)
        yield _within("its offset", item.offset, free_from, num_tokens - item.length)
        yield _within("its variant", item.variant, 0, MAX_TOKEN)
        yield _within("its breaks", item.breaks, 0, item.length - 1)
        free_from = item.end
