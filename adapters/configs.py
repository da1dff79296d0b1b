"""Builds vLLM's own config objects for a layout, in the order that its `EngineCore` does."""

import copy
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import vllm.config.vllm
from vllm.config import (
    CacheConfig,
    DeviceConfig,
    KVEventsConfig,
    LoRAConfig,
    ObservabilityConfig,
    SchedulerConfig,
    VllmConfig,
)
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1.core import kv_cache_utils, single_type_kv_cache_manager
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.structured_output import StructuredOutputManager

from pagedcheck.adapters import encoders, models
from pagedcheck.adapters.cache_groups import kv_cache_config, mamba_cache_mode, plan
from pagedcheck.adapters.compat import call, parameters
from pagedcheck.adapters.connectors.base import NoConnector
from pagedcheck.spec.config import Config, NodeName
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout


class Setup(NamedTuple):
    """All that it takes to make a scheduler."""

    vllm_config: Any
    kv_cache_config: Any
    structured_outputs: Any
    block_size: int
    hash_block_size: int
    hash_lookahead: int
    block_hasher: Any
    row_lengths: tuple[int, ...]
    planned_blocks: tuple[int, ...]


def prepare() -> None:
    models.register_stand_ins()
    # Where there are two model runners, vLLM should pick the one that a GPU server would get.
    vllm.config.vllm.HAS_TRITON = True


@lru_cache(maxsize=64)
def setup(
    config: Config, name: NodeName, translator: type[NoConnector], scheduler_cls: type | None
) -> Setup:
    layout = Layout(config, name)
    try:
        vllm_config = _vllm_config(layout, translator.transfer_config(layout), scheduler_cls)
        if register := getattr(single_type_kv_cache_manager, "register_all_kvcache_specs", None):
            register(vllm_config)
        retention = getattr(vllm_config.cache_config, "prefix_cache_retention_interval", None)
        cache = kv_cache_config(layout, retention, vllm_config.max_concurrent_batches)
        vllm_config.cache_config.num_gpu_blocks = cache.num_blocks
        (_as_hybrid(vllm_config) if layout.recurrent else vllm_config).validate_block_size()
        sizes = kv_cache_utils.resolve_kv_cache_block_sizes(cache, vllm_config)
    except (ValueError, NotImplementedError, AssertionError) as error:
        raise models.refusal(error) from error
    _require_as_asked(layout, vllm_config)

    cache.hash_block_size = sizes[1]
    if resolve := getattr(kv_cache_utils, "resolve_cache_hit_alignment_tokens", None):
        cache.cache_hit_alignment_tokens = resolve(cache, vllm_config, *sizes)
    lookahead = getattr(vllm_config, "num_hash_lookahead_tokens", 0)
    hasher = None
    if layout.node.prefix_cache or config.connector is not None:
        function = get_hash_fn_by_name(vllm_config.cache_config.prefix_caching_hash_algo)
        kv_cache_utils.init_none_hash(function)
        extra = (lookahead,) if lookahead else ()
        hasher = kv_cache_utils.get_request_block_hasher(sizes[1], function, *extra)
    manager = StructuredOutputManager(vllm_config)
    # A real mask would take a tokenizer. Which requests get one is the scheduler's part.
    manager.grammar_bitmask = lambda *_, **__: None
    rows, blocks = plan(layout, cache, vllm_config)
    return Setup(vllm_config, cache, manager, sizes[0], sizes[1], lookahead, hasher, rows, blocks)


def _vllm_config(layout: Layout, transfer_config: Any, scheduler_cls: type | None) -> Any:
    config, node = layout.config, layout.node
    model = models.model_config(config.drafter, config.max_model_len, config.pooling)
    for group in config.groups:
        if group.kind == "chunked-local":  # vLLM refuses this beside some drafters.
            model.attention_chunk_size = group.window
    speculative = None
    if config.drafter and node.num_drafts:
        stages = node.pipeline_stages
        speculative = models.speculative_config(config.drafter, node.num_drafts, stages, model)
        if node.dynamic_drafts:
            _require(type(speculative), ["num_speculative_tokens_per_batch_size"])
            speculative.num_speculative_tokens_per_batch_size = layout.drafts_by_batch_size
    optional = encoders.connector_configs() if config.encoder_connector else {}
    if node.stats:
        optional["observability_config"] = call(
            ObservabilityConfig,
            kv_cache_metrics=True,
            kv_cache_metrics_sample=1.0,
            enable_logging_iteration_details=True,
            per_request_spec_decode_metrics="detailed" if speculative else "none",
        )
    return VllmConfig(
        model_config=model,
        device_config=DeviceConfig("cpu"),
        parallel_config=models.parallel_config(node.pipeline_stages),
        scheduler_config=_scheduler_config(layout, scheduler_cls),
        cache_config=_cache_config(layout),
        speculative_config=speculative,
        lora_config=LoRAConfig(max_loras=node.max_adapters) if node.max_adapters else None,
        kv_transfer_config=transfer_config,
        kv_events_config=KVEventsConfig(True, "null") if node.kv_events else None,
        **optional,
    )


def _as_hybrid(vllm_config: Any) -> Any:
    """The stand-in models have no Mamba layers, and vLLM has limits for models that do."""
    hybrid = copy.copy(vllm_config)
    hybrid.model_config = model = copy.copy(vllm_config.model_config)
    model._model_info = replace(model._model_info, is_hybrid=True)
    model.hf_config = copy.copy(model.hf_config)
    model.hf_config.layer_types = None
    return hybrid


def _scheduler_config(layout: Layout, scheduler_cls: type | None) -> Any:
    node = layout.node
    switches = {
        "async_scheduling_depth": node.async_steps + 1 if node.async_steps > 1 else 0,
        "disable_chunked_mm_input": node.whole_media,
        "watermark": node.watermark / 100,
        "cache_aware_admission_window": node.cache_aware_window,
        "max_num_active_seqs": node.max_active_requests,
        "max_num_inflight_kv_loads": node.max_loads,
        "max_async_kv_loads_per_step": node.max_loads_per_step,
        "long_prefill_token_threshold_adaptive": node.adaptive_threshold,
        "max_num_scheduled_tokens": node.max_scheduled_tokens,
        "encoder_cache_size": layout.config.spare_media and layout.encoder_cache,
    }
    chosen = {name: value for name, value in switches.items() if value}
    _require(SchedulerConfig, chosen)
    if scheduler_cls and issubclass(scheduler_cls, AsyncScheduler) != (node.async_steps > 0):
        needs = "without" if node.async_steps else "with"
        raise Unsupported(f"{scheduler_cls.__name__} is written for use {needs} async scheduling")
    return SchedulerConfig(
        max_model_len=layout.max_model_len,
        is_encoder_decoder=layout.encoder_len > 0,
        max_num_batched_tokens=node.token_budget,
        max_num_seqs=node.max_requests,
        enable_chunked_prefill=node.chunked_prefill,
        long_prefill_token_threshold=node.long_prefill_threshold,
        policy="priority" if node.priority else "fcfs",
        async_scheduling=node.async_steps > 0,
        scheduler_reserve_full_isl=node.admit_whole_prompt,
        # Left to itself, vLLM turns hybrid groups off for a connector that lacks support for them.
        disable_hybrid_kv_cache_manager=False if len(layout.groups) > 1 else None,
        scheduler_cls=scheduler_cls,
        **chosen,
    )


def _cache_config(layout: Layout) -> Any:
    node, match_unit = layout.node, layout.config.match_unit
    if match_unit:
        _require(CacheConfig, ["prefix_match_unit"])
    if node.retention_interval is not None:
        _require(CacheConfig, ["prefix_cache_retention_interval"])
    if layout.config.junction_checkpoints:
        _require(CacheConfig, ["enable_mamba_shared_prefix_checkpoint"])
    return call(
        CacheConfig,
        enable_mamba_shared_prefix_checkpoint=layout.config.junction_checkpoints,
        block_size=min(group.block_size for group in layout.groups),
        enable_prefix_caching=node.prefix_cache,
        prefix_match_unit=match_unit or None,
        prefix_cache_retention_interval=node.retention_interval,
        mamba_cache_mode=mamba_cache_mode(layout),
    )


def _require(config_type: Any, options: Collection[str]) -> None:
    for name in options:
        if name not in parameters(config_type):
            raise Unsupported(f"this vLLM has no option {name}")


def _require_as_asked(layout: Layout, built: Any) -> None:
    """vLLM turns some features off instead of refusing them, and that must not pass as checked."""
    node = layout.node
    for name, asked, got in (
        ("prefix caching", node.prefix_cache, built.cache_config.enable_prefix_caching),
        ("chunked prefill", node.chunked_prefill, built.scheduler_config.enable_chunked_prefill),
        ("async scheduling", node.async_steps > 0, built.scheduler_config.async_scheduling),
    ):
        if asked != got:
            raise Unsupported(f"vLLM overrides {name} in this configuration")
