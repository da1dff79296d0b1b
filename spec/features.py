"""Feature names, and which of them a scenario uses."""

from collections.abc import Iterable
from functools import lru_cache

from pagedcheck.spec.config import PD_CONNECTORS, RARE_KINDS, STORE_CONNECTORS, Config
from pagedcheck.spec.drafters import lookahead
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.scenario import Abort, Pause, ResetCache, ResetMedia, Scenario, WarmUp

SIDE_FEATURES = (
    "streaming",
    "multimodal",
    "lora",
    "pooling",
    "structured-output",
    "pause",
    "admission",
    "dynamic-drafts",
)
"""Each adds a path of its own through the scheduler, and most episodes go without any."""
RARE_FEATURES = (
    "cross-attention",
    *RARE_KINDS,
    "mamba-checkpoints",
    "hisparse",
    "encoder-cache",
    "encoder-only",
    "context-parallel",
)
"""Unusual models and modes. An episode has at most one, and most have none."""
RIDERS = (
    "stats",
    "request-options",
    "host-memory",
    "store-reset",
    "layers",
    "tight-limits",
    "engine-options",
    "scheduler-classes",
)
"""These go with any other feature, and change little of what an episode does."""
FEATURES = (
    "prefix-cache",
    "chunked-prefill",
    "priority",
    "async",
    "pipeline",
    "spec",
    "pd",
    "connector",
    "load-failure",
    "offloading",
    "sliding-window",
    "chunked-local",
    "mamba",
    "partial-hits",
    "kv-events",
    "cache-reset",
    "warm-up",
    *SIDE_FEATURES,
    *RARE_FEATURES,
    *RIDERS,
)

# A feature works only beside one member of each of its sets.
PREREQUISITES: dict[str, tuple[tuple[str, ...], ...]] = {
    "load-failure": (("connector", "pd"),),
    "partial-hits": (("mamba",), ("prefix-cache",)),
    "kv-events": (("prefix-cache",),),
    "cache-reset": (("prefix-cache",),),
    "dynamic-drafts": (("spec",),),
    "draft-window": (("spec",),),
    "replayed-window": (("prefix-cache",),),
    "mamba-checkpoints": (("mamba",), ("prefix-cache",)),
    "encoder-cache": (("multimodal",),),
    "encoder-only": (("multimodal",),),
    "store-reset": (("cache-reset",), ("prefix-cache",)),
}


def parse_features(names: Iterable[str]) -> tuple[str, ...]:
    """Check the names that a user gave, and put them in catalogue order."""
    chosen = {name.strip() for name in names} - {""}
    for name in sorted(chosen):
        if name not in FEATURES:
            raise UsageError(f"Unknown feature {name!r}. Choose from: {', '.join(FEATURES)}.")
        for options in PREREQUISITES.get(name, ()):
            if chosen.isdisjoint(options):
                raise UsageError(f"Feature {name!r} needs {' or '.join(options)}: add it too.")
    if {"mamba", "prefix-cache"} <= chosen:
        chosen.add("chunked-prefill")  # vLLM caches states only at the ends of chunks.
    return tuple(name for name in FEATURES if name in chosen)


def features_of(scenario: Scenario) -> tuple[str, ...]:
    config, arrivals = scenario.config, scenario.arrivals
    nodes = config.nodes.values()
    connector = config.connector.kind if config.connector else None
    event_types = set(map(type, scenario.events))
    used: dict[str, bool] = {
        "prefix-cache": any(node.prefix_cache for node in nodes),
        "chunked-prefill": any(node.chunked_prefill for node in nodes),
        "priority": any(node.priority for node in nodes),
        "async": any(node.async_steps for node in nodes),
        "pipeline": any(node.pipeline_stages > 1 for node in nodes),
        "spec": config.drafter is not None,
        "pd": connector in PD_CONNECTORS,
        "connector": connector == "simulated",
        "load-failure": any(arrive.load_failure != "none" for arrive in arrivals),
        "offloading": connector in STORE_CONNECTORS,
        "sliding-window": config.has_group("sliding-window"),
        "chunked-local": config.has_group("chunked-local"),
        "mamba": config.has_group("mamba"),
        "partial-hits": config.match_unit > 0,
        "cross-attention": config.has_group("cross-attention"),
        "kv-events": any(node.kv_events for node in nodes),
        "cache-reset": ResetCache in event_types,
        "warm-up": WarmUp in event_types,
        "streaming": any(arrive.turns for arrive in arrivals),
        "multimodal": config.max_media > 0,
        "lora": any(node.max_adapters for node in nodes),
        "pooling": config.pooling,
        "structured-output": any(arrive.grammar for arrive in arrivals),
        "pause": Pause in event_types,
        "admission": any(node.tunes_admission for node in nodes),
        "dynamic-drafts": any(node.dynamic_drafts for node in nodes),
        **{str(kind): config.has_group(kind) for kind in RARE_KINDS},
        "mamba-checkpoints": config.checkpoint_alignment > 0 or config.junction_checkpoints,
        "hisparse": connector == "hisparse",
        "encoder-cache": config.encoder_connector
        or config.spare_media > 0
        or ResetMedia in event_types
        or (config.max_media > 0 and any(m.breaks for arrive in arrivals for m in arrive.media)),
        "stats": any(node.stats for node in nodes),
        "request-options": any(arrive.has_options for arrive in arrivals),
        "store-reset": ResetCache in event_types
        and any(isinstance(event, ResetCache) and event.connector for event in scenario.events),
        "host-memory": config.audits_memory,
        "encoder-only": config.encoder_only,
        "context-parallel": config.context_parallel > 1,
        "layers": _has_unusual_layers(config),
        "tight-limits": bool(tight_limits(config)),
        "engine-options": any(
            node.hash_algorithm != "sha256" or node.microbatch_tokens or node.prefill_hold
            for node in nodes
        ),
        "scheduler-classes": any(node.scheduler != "default" for node in nodes),
    }
    return tuple(name for name in FEATURES if used[name])


def _has_unusual_layers(config: Config) -> bool:
    """The usual model has one layer of each kind, all alike, and full attention comes first."""
    groups = config.groups
    may_lack_full = len(groups) == 1 and not lookahead(config.drafter, 1).slots
    return (
        not (groups[0].kind == "full" or (may_lack_full and groups[0].follows_tokens))
        or len({group.kind for group in groups}) < len(groups)
        or any(g.precision != "fp16" or g.page > 1 or g.reads_first for g in groups)
        or config.chunk_alignment > 0
    )


@lru_cache(maxsize=256)
def tight_limits(config: Config) -> frozenset[str]:
    """The limits that leave a request less room than it may ask for, though vLLM may start."""
    layouts = [Layout(config, name) for name in config.nodes]
    tight = {
        "tight-pool": any(layout.has_tight_pool for layout in layouts),
        "tight-budget": any(layout.has_tight_budget for layout in layouts),
        "long-drafts": any(layout.has_long_drafts for layout in layouts),
    }
    return frozenset(name for name, used in tight.items() if used)


def preconditions_of(scenario: Scenario) -> frozenset[str]:
    """The features, and the finer choices that tell one cause from another.

    A richer choice has all the preconditions of a plainer one (multi-module MTP has EAGLE's), so a
    scenario that shows a fault has at least the preconditions of its shrunk form.
    """
    config, connector = scenario.config, scenario.config.connector
    nodes, arrivals = config.nodes.values(), scenario.arrivals
    ahead = lookahead(config.drafter, max(node.num_drafts for node in nodes))
    finer = {
        "abort": any(isinstance(event, Abort) for event in scenario.events),
        "prefill-threshold": any(node.long_prefill_threshold for node in nodes),
        "whole-media": any(node.whole_media for node in nodes),
        "encoder-connector": config.encoder_connector,
        "chunk-checkpoints": config.checkpoint_alignment > 0,
        "failed-grammar": any(arrive.grammar_failure != "none" for arrive in arrivals),
        "skipped-cache": any(arrive.skips_cache for arrive in arrivals),
        "reported-hits": any(arrive.reports_hits for arrive in arrivals),
        "draft-slots": ahead.slots > 0,
        "draft-lookahead": ahead.depth > 0,
        "deep-lookahead": ahead.depth > 1,
        "one-sided-drafter": ahead.slots > 0 and not all(node.num_drafts for node in nodes),
        "mixed-precision": len({group.precision for group in config.groups}) > 1,
        "turn-options": any(arrive.turn_options for arrive in arrivals),
        "prefix-lm": any(arrive.prefix_len for arrive in arrivals),
    }
    features = {*features_of(scenario), *tight_limits(config)}
    if connector is not None:
        # Most faults show with any connector, and are one cause whichever it is.
        features -= {"pd", "offloading"}
        finer["connector"] = True
        finer["delayed-send"] = connector.delay_sends != "never"
        finer["host-buffer"] = connector.host_buffer
        finer["stored-decodes"] = connector.stores_decodes
        finer["sync-load"] = connector.sync_loads or connector.sync_load_blocks > 0
        finer["persistent-store"] = any(arrive.external_persists for arrive in arrivals)
        finer["loading-producer"] = connector.loads_as_producer
        finer["busy-reset"] = any(
            isinstance(e, ResetCache) and e.while_busy for e in scenario.events
        )
        finer[connector.kind] = connector.kind in ("nixl-push", "mooncake", "mooncake-store")
    return frozenset(features | {name for name, used in finer.items() if used})
