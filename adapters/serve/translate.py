"""Says in a scenario's words what vLLM has planned for one node."""

import argparse
from typing import Any, cast, get_args

from msgspec.structs import replace

from pagedcheck.adapters.planner.options import ALWAYS, WHEN_SET
from pagedcheck.adapters.planner.pins import SECTIONS
from pagedcheck.spec.config import (
    CONNECTOR_NAMES,
    PD_CONNECTORS,
    CacheGroup,
    Config,
    ConnectorConfig,
    GroupKind,
    NodeConfig,
)
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.errors import CouldNotCheck
from pagedcheck.spec.served import Served

_KINDS: dict[str, tuple[GroupKind, str]] = {
    "FullAttentionManager": ("full", ""),
    "SlidingWindowManager": ("sliding-window", "sliding_window"),
    "DFlashSlidingWindowManager": ("draft-window", "sliding_window"),
    "ChunkedLocalAttentionManager": ("chunked-local", "attention_chunk_size"),
    "RSWAManager": ("reference-window", "rswa_window"),
    "MambaManager": ("mamba", ""),
    "CircularBufferManager": ("ring", ""),
    "CrossAttentionManager": ("cross-attention", ""),
}
"""For each manager, the kind of group and the parameter that is its window."""
_CONNECTORS = {name: kind for kind, name in CONNECTOR_NAMES.items() if kind != "hisparse"}
_CONNECTORS |= {"NixlPullConnector": "nixl-pull", "MooncakePullConnector": "mooncake"}


def translate(arguments: argparse.Namespace, config: Any, planned: list[Any]) -> Served:
    model, cache, gaps = config.model_config, config.cache_config, list[str]()
    groups = tuple(dict.fromkeys(sorted(map(_group, planned), key=lambda g: g.kind != "full")))
    states = [g.manager_config.params for g in planned if _group(g).kind == "mamba"]
    drafter = _drafter(config.speculative_config, gaps)
    if arguments.scheduler_cls:
        gaps.append("the scheduler class: vLLM's own ran. `check --scheduler-cls` runs yours")
    if config.ec_transfer_config is not None:
        gaps.append("the encoder connector")
    whole = Config(
        model.max_model_len,
        groups,
        _node(arguments, config, drafter),
        drafter=drafter,
        connector=_connector(config.kv_transfer_config, gaps),
        match_unit=(cache.prefix_match_unit or 0) if states else 0,
        max_media=int(model.is_multimodal_model and not model.is_encoder_decoder),
        pooling=model.runner_type == "pooling",
        checkpoint_alignment=next(
            (p.prefill_checkpoint_alignment for p in states if p.num_prefill_checkpoint_blocks), 0
        ),
        junction_checkpoints=cache.enable_mamba_shared_prefix_checkpoint,
        chunk_alignment=next((n for p in states if (n := p.prefill_chunk_alignment) > 1), 0),
        context_parallel=config.parallel_config.decode_context_parallel_size,
        kv_heads=1 if model.use_mla else model.get_total_num_kv_heads(),
        mla=model.use_mla,
    )
    return Served(whole, "Realtime" in model.architecture, tuple(gaps))


def _group(planned: Any) -> CacheGroup:
    manager, params = planned.manager_config.manager_cls.__name__, planned.manager_config.params
    if manager not in _KINDS:
        raise CouldNotCheck(f"This model's cache has a {manager}, which --serve does not model.")
    kind, window = _KINDS[manager]
    kind = "replayed-window" if getattr(params, "bounded_replay", False) else kind
    reads_first = not getattr(params, "same_step_hits", True)
    return CacheGroup(kind, planned.block_size, getattr(params, window, 0), reads_first=reads_first)


def _node(arguments: argparse.Namespace, config: Any, drafter: Drafter | None) -> NodeConfig:
    sections = {kind: getattr(config, name) for name, kind in SECTIONS.items()}
    fields = {}
    for option in (*ALWAYS, *WHEN_SET):
        kind, name = option.field.split(".")
        fields[option.attribute] = option.from_vllm(getattr(sections[kind], name))
    scheduler, speculative, events = (
        config.scheduler_config,
        config.speculative_config,
        config.kv_events_config,
    )
    node = NodeConfig(**fields)
    return replace(
        node,
        num_blocks=0,
        async_steps=node.async_steps * (scheduler.async_scheduling_depth - 1),
        # vLLM fills these two in, and does so again at a scenario's sizes.
        max_scheduled_tokens=arguments.max_num_scheduled_tokens or 0,
        microbatch_tokens=0,
        hash_algorithm="sha256_cbor" if "cbor" in node.hash_algorithm else "sha256",
        pipeline_stages=config.parallel_config.pipeline_parallel_size,
        tensor_parallel=config.parallel_config.tensor_parallel_size,
        num_drafts=speculative.num_speculative_tokens if drafter else 0,
        dynamic_drafts=bool(drafter and speculative.num_speculative_tokens_per_batch_size),
        retention_interval=config.cache_config.prefix_cache_retention_interval,
        kv_events=bool(events and events.enable_kv_cache_events and node.prefix_cache),
        max_adapters=config.lora_config.max_loras if config.lora_config else 0,
        stats=not arguments.disable_log_stats,
        prefill_hold=bool(scheduler.enable_prefill_hold),
    )


def _drafter(speculative: Any, gaps: list[str]) -> Drafter | None:
    if speculative is None:
        return None
    if speculative.method == "mtp" and speculative.use_multi_module_mtp():
        return "multi-module-mtp"
    if speculative.method == "mtp" and "Gemma4" in speculative.draft_model_config.architecture:
        return "gemma4-mtp"
    if (method := speculative.method.replace("_", "-")) in get_args(Drafter):
        return cast(Drafter, method)
    gaps.append(f"the drafter {speculative.method}: the search ran without one")
    return None


def _connector(transfer: Any, gaps: list[str]) -> ConnectorConfig | None:
    if transfer is None or transfer.kv_connector is None:
        return None
    fields = vars(transfer)
    several = transfer.kv_connector_extra_config.get("connectors") or [fields]
    names = [each.get("kv_connector") for each in several]
    for name in (name for name in names if name not in _CONNECTORS):
        gaps.append(f"{name}: the search ran without it. `check --connector` runs yours")
    known = [
        _one_connector(fields | each) for each in several if each["kv_connector"] in _CONNECTORS
    ]
    if not known:
        return None
    first, *others = sorted(known, key=lambda each: each.kind not in PD_CONNECTORS)
    if first.kind in PD_CONNECTORS and [each.kind for each in others] == ["offloading"]:
        return replace(first, store_blocks=1, real_workers=True)
    gaps += [f"{each.kind} beside another connector" for each in others]
    return first


def _one_connector(fields: dict[str, Any]) -> ConnectorConfig:
    """A size is 1 if there is any."""
    kind, extra = _CONNECTORS[fields["kv_connector"]], fields["kv_connector_extra_config"]
    offloads = kind == "offloading"
    return ConnectorConfig(
        kind,
        fields["kv_role"],
        recompute_failures=fields["kv_load_failure_policy"] == "recompute",
        host_buffer=kind.startswith("nixl") and fields["kv_buffer_device"] == "cpu",
        store_blocks=int(kind in ("offloading", "simple-offload")),
        stores_decodes=bool(extra.get("save_decode_cache"))
        or (offloads and not extra.get("offload_prompt_only", True)),
        store_threshold=int(extra.get("store_threshold", 0)),
        sync_load_blocks=int(bool(extra.get("sync_load_budget_bytes"))),
        eviction="arc" if extra.get("eviction_policy") == "arc" else "lru",
        bidirectional=bool(extra.get("bidirectional_kv_xfer")),
        layerwise=extra.get("transfer_mode") == "layerwise",
        blocks_per_chunk=int(extra.get("blocks_per_chunk", 1)),
        disk_tier=bool(extra.get("secondary_tiers")),
        lazy_stores=bool(extra.get("lazy_offload")),
    )
