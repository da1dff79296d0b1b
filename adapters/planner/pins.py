"""`--set PATH=VALUE`, which pins a field of `VllmConfig`. This module imports no vLLM.

A field that a scenario models is pinned in the scenario, so that the checks know of it and a trace
keeps it. Any other is handed to vLLM as it is.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from pagedcheck.adapters.planner.fields import DRAWN
from pagedcheck.adapters.planner.options import ALWAYS, WHEN_SET, ConfigField
from pagedcheck.spec.config import ConnectorConfig, NodeConfig
from pagedcheck.spec.errors import UsageError

SECTIONS = {
    "scheduler_config": "SchedulerConfig",
    "cache_config": "CacheConfig",
    "speculative_config": "SpeculativeConfig",
    "kv_transfer_config": "KVTransferConfig",
    "parallel_config": "ParallelConfig",
    "model_config": "ModelConfig",
    "lora_config": "LoRAConfig",
}
_FEATURE_SECTIONS = ("speculative_config", "kv_transfer_config", "lora_config", "kv_events_config")
"""To have one of these sections turns a feature on, so a pin applies only where that is drawn."""
_EXTRA = "KVTransferConfig.kv_connector_extra_config"
_NODE_FIELDS = (
    *ALWAYS,
    *WHEN_SET,
    ConfigField(
        "CacheConfig.prefix_cache_retention_interval", "retention_interval", from_vllm=lambda n: n
    ),
    ConfigField("SpeculativeConfig.num_speculative_tokens", "num_drafts", needed_by="spec"),
    ConfigField("ParallelConfig.pipeline_parallel_size", "pipeline_stages"),
    ConfigField("LoRAConfig.max_loras", "max_adapters", needed_by="lora"),
)
_CONNECTOR_FIELDS = (
    ConfigField("KVTransferConfig.kv_role", "role"),
    ConfigField(
        "KVTransferConfig.kv_load_failure_policy",
        "recompute_failures",
        from_vllm="recompute".__eq__,
    ),
    ConfigField(f"{_EXTRA}.store_threshold", "store_threshold", needed_by="offloading"),
    ConfigField(f"{_EXTRA}.eviction_policy", "eviction", needed_by="offloading"),
    ConfigField(
        f"{_EXTRA}.offload_prompt_only",
        "stores_decodes",
        needed_by="offloading",
        from_vllm=lambda only: not only,
    ),
)
_SIZES = {"CacheConfig.block_size": "block_size", "ModelConfig.max_model_len": "max_model_len"}
_DRAWN_BY_FEATURES = {
    *(f"{owner}.{field}" for owner, fields in DRAWN.items() for field in fields.split()),
    f"{_EXTRA}.cpu_bytes_to_use",
    f"{_EXTRA}.sync_load_budget_bytes",
    f"{_EXTRA}.blocks_per_chunk",
    "ParallelConfig.decode_context_parallel_size",
    "ModelConfig.runner",
}


class Pins(NamedTuple):
    node: dict[str, Any]
    """Attributes of each node of a scenario."""
    connector: dict[str, Any]
    sizes: dict[str, int]
    features: set[str]
    """Those without which some of the above would mean nothing."""
    for_vllm: dict[str, Any]
    """The rest, nested as in `VllmConfig`."""


def parse(settings: Iterable[str]) -> Pins:
    pins = Pins({}, {}, {}, set(), {})
    for setting in settings:
        if (match := re.fullmatch(r"\s*(\w+(?:\.\w+)*)\s*=(.*)", setting, re.DOTALL)) is None:
            example = "scheduler_config.max_num_seqs=2"
            raise UsageError(f"--set takes PATH=VALUE, such as {example}, and not {setting!r}.")
        try:
            _add(pins, match[1].split("."), _value(match[2].strip()))
        except (ValueError, TypeError, OverflowError) as error:
            raise UsageError(f"--set {setting}: {error}") from error
    return pins


def _value(text: str) -> Any:
    """JSON, or one of Python's three constants, or else plain text."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def _add(pins: Pins, path: list[str], value: Any) -> None:
    field = ".".join([SECTIONS.get(path[0], path[0]), *path[1:]])
    if isinstance(value, dict):
        for key, item in value.items():
            _add(pins, [*path, key], item)
        return
    for table, kind, pinned in (
        (_NODE_FIELDS, NodeConfig, pins.node),
        (_CONNECTOR_FIELDS, ConnectorConfig, pins.connector),
    ):
        for option in (option for option in table if option.field == field):
            pinned[option.attribute] = _converted(option, kind, value)
            if option.needed_by and pinned[option.attribute]:
                pins.features.add(option.needed_by)
            return
    if field in _SIZES:
        pins.sizes[_SIZES[field]] = msgspec.convert(value, int)
    elif field in _DRAWN_BY_FEATURES:
        raise ValueError("the search draws this with a feature. Choose that with --features.")
    else:
        section = pins.for_vllm
        for key in path[:-1]:
            if not isinstance(section := section.setdefault(key, {}), dict):
                raise ValueError(f"another --set gives {key} a value that has no keys.")
        section[path[-1]] = value


def _converted(option: ConfigField, kind: type, value: Any) -> Any:
    if option.from_vllm in (bool, int):
        value = msgspec.convert(value, bool)
    if option.attribute in ("priority", "recompute_failures"):
        choices = ("fcfs", "priority") if option.attribute == "priority" else ("fail", "recompute")
        if value not in choices:
            raise ValueError(f"expected {' or '.join(choices)}.")
    return msgspec.convert(option.from_vllm(value), kind.__annotations__[option.attribute])


def applied(sections: dict[str, Any], pinned: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `VllmConfig`, but for the sections that `models` builds and pins."""
    apart = ("model_config", "parallel_config", "speculative_config")
    absent = [name for name in _FEATURE_SECTIONS if name not in sections]
    return merged(sections, {k: v for k, v in pinned.items() if k not in (*apart, *absent)})


def merged(fields: Mapping[str, Any], pinned: Mapping[str, Any]) -> dict[str, Any]:
    both = dict(fields)
    for key, value in pinned.items():
        both[key] = merged(both.get(key) or {}, value) if isinstance(value, dict) else value
    return both
