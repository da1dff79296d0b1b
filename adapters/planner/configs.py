"""Builds vLLM's own `VllmConfig` for a layout."""

import copy
from collections.abc import Mapping
from typing import Any

import vllm.config
from vllm.config import CacheConfig, DeviceConfig, SchedulerConfig, VllmConfig
from vllm.v1.core.sched.async_scheduler import AsyncScheduler

from pagedcheck.adapters.compat import parameters
from pagedcheck.adapters.drift import has, needed_by, vocabulary
from pagedcheck.adapters.planner import layers, models, options, pins
from pagedcheck.spec.config import NodeConfig, defaults
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout

Fields = dict[str, Any]


def prepare() -> None:
    models.register_stand_ins()
    # Where there are two model runners, vLLM should pick the one that a GPU server would get.
    vllm.config.vllm.HAS_TRITON = True


def vllm_config(
    layout: Layout, transfer: Fields | None, scheduler_cls: type | None, pinned: Mapping[str, Any]
) -> Any:
    """`transfer` has the fields of a `KVTransferConfig`, and `pinned` is what `--set` adds."""
    config, node = layout.config, layout.node
    model = models.model_config(layout, pinned.get("model_config"))
    parallel = models.parallel_config(layout, pinned.get("parallel_config"))
    sections: Fields = {
        "scheduler_config": _options(SchedulerConfig, node) | _scheduling(layout, scheduler_cls),
        "cache_config": _options(CacheConfig, node) | _caching(layout),
    }
    if config.drafter and node.num_drafts:
        sections |= _speculation(layout, model, pinned.get("speculative_config"))
    if transfer is not None:
        sections |= _transfers(transfer)
    if config.is_tiered:
        sections |= _sparse_attention(layout, model)
    if node.max_adapters:
        sections |= _adapters(node)
    if node.kv_events:
        sections |= _events()
    if node.stats:
        sections |= _statistics(node)
    if config.encoder_connector:
        from pagedcheck.adapters.scheduler import media_store

        sections |= media_store.configs(layout)
    built = VllmConfig(
        model_config=model,
        device_config=DeviceConfig("cpu"),
        parallel_config=parallel,
        **pins.applied(sections, pinned),
    )
    if node.prefill_hold:
        _hold_prefills(built)
    if config.encoder_only:
        _only_encode(built)
    return built


def _spelling(field: str) -> str:
    if (found := vocabulary.current().spelling(field)) is None:
        raise Unsupported(f"this vLLM has no option {field.partition('.')[2]}")
    return found.partition(".")[2]


def _options(section: type, node: NodeConfig) -> Fields:
    unset = defaults(NodeConfig)
    chosen = [o for o in options.WHEN_SET if getattr(node, o.attribute) != unset[o.attribute]]
    owner = "SchedulerConfig." if section is SchedulerConfig else "CacheConfig."
    return {
        _spelling(option.field): option.to_vllm(getattr(node, option.attribute))
        for option in (*options.ALWAYS, *chosen)
        if option.field.startswith(owner)
    }


def _scheduling(layout: Layout, scheduler_cls: type | None) -> Fields:
    config, node = layout.config, layout.node
    if scheduler_cls and issubclass(scheduler_cls, AsyncScheduler) != (node.async_steps > 0):
        needs = "without" if node.async_steps else "with"
        raise Unsupported(f"{scheduler_cls.__name__} is written for use {needs} async scheduling")
    if scheduler_cls and node.scheduler != "default":
        raise Unsupported(f"{scheduler_cls.__name__} takes the place of vLLM's other schedulers")
    fields = {
        "max_model_len": layout.max_model_len,
        "is_encoder_decoder": layout.encoder_len > 0,
        "runner_type": "pooling" if config.pooling else "generate",
        "scheduler_cls": scheduler_cls or _other_scheduler(node),
    }
    # Left to itself, vLLM turns hybrid groups off for a connector that lacks support for them.
    if config.is_hybrid or config.is_tiered:
        fields["disable_hybrid_kv_cache_manager"] = False
    return fields | _queue_depth(node) | _encoder_cache(layout)


@needed_by("scheduler-classes")
def _other_scheduler(node: NodeConfig) -> str | None:
    if node.scheduler == "default":
        return None
    if node.scheduler == "prefix-lm":
        module, name = "vllm.v1.core.sched.prefix_lm_scheduler", "PrefixLMScheduler"
    else:
        module = "vllm.v1.core.sched.diffusion_scheduler"
        name = "DiffusionAsyncScheduler" if node.async_steps else "DiffusionScheduler"
    if not (has(module) and has(name)):
        raise Unsupported(f"this vLLM has no {name}")
    return f"{module}.{name}"


@needed_by("async")
def _queue_depth(node: NodeConfig) -> Fields:
    if node.async_steps <= 1:
        return {}
    return {_spelling("SchedulerConfig.async_scheduling_depth"): node.async_steps + 1}


@needed_by("encoder-cache")
def _encoder_cache(layout: Layout) -> Fields:
    if not layout.config.spare_media:
        return {}
    if "encoder_cache_size" not in parameters(SchedulerConfig):  # Some releases only derive it.
        raise Unsupported("this vLLM has no option encoder_cache_size")
    return {"encoder_cache_size": layout.encoder_cache}


def _caching(layout: Layout) -> Fields:
    sizes = (layers.block_size_on_a_rank(layout, group) for group in layout.groups)
    fields: Fields = {"block_size": min(sizes)}
    if has("CacheConfig.enable_extensible_kv_cache"):  # It would measure a device's memory.
        fields["enable_extensible_kv_cache"] = False
    if has("CacheConfig.mamba_cache_mode"):
        fields["mamba_cache_mode"] = layers.mamba_cache_mode(layout)
    return fields | _retention(layout.node) | _partial_hits(layout)


@needed_by("prefix-cache")
def _retention(node: NodeConfig) -> Fields:
    field = "CacheConfig.prefix_cache_retention_interval"
    if node.retention_interval is None and not has(field):
        return {}
    return {_spelling(field): node.retention_interval}


@needed_by("partial-hits")
def _partial_hits(layout: Layout) -> Fields:
    fields: Fields = {}
    if layout.config.match_unit:
        fields[_spelling("CacheConfig.prefix_match_unit")] = layout.config.match_unit
    if layout.config.junction_checkpoints:
        fields[_spelling("CacheConfig.enable_mamba_shared_prefix_checkpoint")] = True
    return fields


@needed_by("spec")
def _speculation(layout: Layout, model: Any, pinned: Mapping[str, Any] | None) -> Fields:
    speculative = models.speculative_config(layout, model, pinned)
    if layout.node.dynamic_drafts:
        _vary_drafts(speculative, layout)
    return {"speculative_config": speculative}


@needed_by("dynamic-drafts")
def _vary_drafts(speculative: Any, layout: Layout) -> None:
    field = _spelling("SpeculativeConfig.num_speculative_tokens_per_batch_size")
    setattr(speculative, field, layout.drafts_by_batch_size)


@needed_by("pd", "connector", "offloading", "hisparse")
def _transfers(fields: Fields) -> Fields:
    return {"kv_transfer_config": fields}


@needed_by("hisparse")
def _sparse_attention(layout: Layout, model: Any) -> Fields:
    assert layout.config.connector is not None
    model.hf_text_config = copy.copy(model.hf_text_config)
    model.hf_text_config.index_topk = 1
    rows = layout.config.connector.hot_blocks * layout.scheduler_block_size
    return {"attention_config": {"hisparse_config": {"device_buffer_size": rows}}}


@needed_by("lora")
def _adapters(node: NodeConfig) -> Fields:
    return {"lora_config": {"max_loras": node.max_adapters}}


@needed_by("kv-events")
def _events() -> Fields:
    return {"kv_events_config": {"enable_kv_cache_events": True, "publisher": "null"}}


@needed_by("stats")
def _statistics(node: NodeConfig) -> Fields:
    fields: Fields = {
        "kv_cache_metrics": True,
        "kv_cache_metrics_sample": 1.0,
        "enable_logging_iteration_details": True,
    }
    if node.num_drafts and has("ObservabilityConfig.per_request_spec_decode_metrics"):
        fields["per_request_spec_decode_metrics"] = "detailed"
    return {"observability_config": fields}


@needed_by("engine-options")
def _hold_prefills(built: Any) -> None:
    """Past the validation, which asks for the data-parallel ranks that the scenario stands for."""
    setattr(built.scheduler_config, _spelling("SchedulerConfig.enable_prefill_hold"), True)


@needed_by("encoder-only")
def _only_encode(built: Any) -> None:
    """Past the validation, which would ask a real model's processor."""
    if not has("VllmConfig.is_mm_encoder_only"):
        raise Unsupported("this vLLM's scheduler has no encoder-only mode")
    built.model_config.multimodal_config = vllm.config.MultiModalConfig(mm_encoder_only=True)
