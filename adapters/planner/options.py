"""The fields of vLLM's configs that each stand for one attribute of a scenario's node."""

from collections.abc import Callable
from typing import Any, NamedTuple


def _same(value: Any) -> Any:
    return value


def _none_as_zero(value: Any) -> Any:
    return value or 0


class ConfigField(NamedTuple):
    field: str
    attribute: str
    to_vllm: Callable[[Any], Any] = _same
    from_vllm: Callable[[Any], Any] = _none_as_zero
    needed_by: str | None = None


def _share(percent: int) -> float:
    return percent / 100


def _percent(share: float) -> int:
    return round(100 * share)


ALWAYS = (
    ConfigField("SchedulerConfig.max_num_batched_tokens", "token_budget"),
    ConfigField("SchedulerConfig.max_num_seqs", "max_requests"),
    ConfigField("SchedulerConfig.enable_chunked_prefill", "chunked_prefill", from_vllm=bool),
    ConfigField("SchedulerConfig.long_prefill_token_threshold", "long_prefill_threshold"),
    ConfigField("SchedulerConfig.scheduler_reserve_full_isl", "admit_whole_prompt", from_vllm=bool),
    ConfigField("SchedulerConfig.async_scheduling", "async_steps", bool, int),
    ConfigField("CacheConfig.enable_prefix_caching", "prefix_cache", from_vllm=bool),
    ConfigField("CacheConfig.num_gpu_blocks_override", "num_blocks"),
)
"""Given to every tree, since vLLM's defaults are not a scenario's."""

WHEN_SET = (
    ConfigField(
        "SchedulerConfig.policy",
        "priority",
        lambda _: "priority",
        lambda policy: policy == "priority",
        needed_by="priority",
    ),
    ConfigField(
        "SchedulerConfig.disable_chunked_mm_input",
        "whole_media",
        from_vllm=bool,
        needed_by="multimodal",
    ),
    ConfigField("SchedulerConfig.watermark", "watermark", _share, _percent, needed_by="admission"),
    ConfigField(
        "SchedulerConfig.cache_aware_admission_window", "cache_aware_window", needed_by="admission"
    ),
    ConfigField(
        "SchedulerConfig.cache_aware_admission_threshold",
        "cache_aware_usage",
        _share,
        _percent,
        needed_by="admission",
    ),
    ConfigField(
        "SchedulerConfig.max_num_active_seqs", "max_active_requests", needed_by="admission"
    ),
    ConfigField("SchedulerConfig.max_num_inflight_kv_loads", "max_loads", needed_by="admission"),
    ConfigField(
        "SchedulerConfig.max_async_kv_loads_per_step", "max_loads_per_step", needed_by="admission"
    ),
    ConfigField(
        "SchedulerConfig.long_prefill_token_threshold_adaptive",
        "adaptive_threshold",
        from_vllm=bool,
        needed_by="admission",
    ),
    ConfigField(
        "SchedulerConfig.max_num_scheduled_tokens", "max_scheduled_tokens", needed_by="admission"
    ),
    ConfigField(
        "SchedulerConfig.pp_microbatch_min_tokens", "microbatch_tokens", needed_by="engine-options"
    ),
    ConfigField(
        "CacheConfig.prefix_caching_hash_algo", "hash_algorithm", needed_by="engine-options"
    ),
)
"""Given only where the scenario does not leave them at its default. Older trees may lack them."""
