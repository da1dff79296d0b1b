"""Builds vLLM's `KVCacheConfig` for a layout, as its planner would from a model's layers."""

from typing import Any

import torch
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import single_type_kv_cache_manager as managers

from pagedcheck.adapters.compat import call, parameters
from pagedcheck.spec.config import CacheGroup
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout

BLOCK_BYTES = 1 << 20
"""Only offloading reads sizes in bytes. A round one survives its page alignment."""

_HEADS = {"num_kv_heads": 1, "head_size": 8, "dtype": torch.float16}
_STATE = {"shapes": ((1, 8),), "dtypes": (torch.float16,)}


_BY_MANAGER = hasattr(interface, "ManagerConfig")
# For each rare feature, a manager and the parameter that it needs.
_RARE: dict[str, tuple[str, str | None]] = {
    "reference-window": ("RSWAManager", "rswa_window"),
    "draft-window": ("DFlashSlidingWindowManager", "max_in_flight_steps"),
    "replayed-window": ("SlidingWindowManager", "bounded_replay"),
    "ring": ("CircularBufferManager", None),
    "mamba-checkpoints": ("MambaManager", "prefill_checkpoint_alignment"),
    "hisparse": ("HiSparseHotManager", "blocks_per_request"),
}


def _has(name: str, parameter: str | None) -> bool:
    if not (_BY_MANAGER and hasattr(managers, name)):
        return False
    return parameter is None or parameter in parameters(getattr(managers, name).Params)


LACKS = {
    feature: f"it is modelled only where {needs[0]} takes a ManagerConfig"
    for feature, needs in _RARE.items()
    if not _has(*needs)
}


def kv_cache_config(
    layout: Layout, retention_interval: int | None, steps_in_flight: int = 1
) -> Any:
    config = layout.config
    used: list[str] = [group.kind for group in layout.groups]
    used += ["mamba-checkpoints"] * bool(config.checkpoint_alignment or config.junction_checkpoints)
    used += ["hisparse"] * config.is_tiered
    if missing := [feature for feature in used if feature in LACKS]:
        raise Unsupported(f"{missing[0]}: {LACKS[missing[0]]}")
    names = [f"layer.{index}" for index in range(len(layout.groups))]
    groups = [
        interface.KVCacheGroup.from_layers({name: _layer(layout, group, steps_in_flight)})
        if _BY_MANAGER
        else _group_by_spec(layout, group, name)
        for group, name in zip(layout.groups, names, strict=True)
    ]
    host_blocks = None
    if config.connector is not None and config.is_tiered:
        groups = _with_tiers(groups[0], config.connector.hot_blocks)
        host_blocks = config.connector.store_blocks
    tensor = call(
        interface.KVCacheTensor,
        size=layout.node.num_blocks * BLOCK_BYTES,
        shared_by=names,
        layers=names,
        layer_stride=0,
        block_stride=0,
    )
    return call(
        interface.KVCacheConfig,
        num_blocks=layout.node.num_blocks,
        kv_cache_tensors=[tensor],
        kv_cache_groups=groups,
        hisparse_host_num_blocks=host_blocks,
        prefix_cache_retention_interval=retention_interval,
    )


def own_groups(layout: Layout) -> slice:
    """Where the layout's groups lie among vLLM's."""
    return slice(1, 2) if layout.config.is_tiered else slice(0, None)


def _with_tiers(indexer: Any, hot_blocks: int) -> list[Any]:
    """HiSparse's groups: the host's source, the indexer, resident pages and hot regions."""
    spec = interface.AttentionSpec(block_size=indexer.block_size, **_HEADS)
    source = managers.HiSparseSourceManager.layer_config(spec)
    resident = managers.HiSparseResidentManager.layer_config(spec)
    hot = managers.HiSparseHotManager.layer_config(spec, blocks_per_request=hot_blocks)
    group = interface.KVCacheGroup.from_layers
    return [
        group({"source": source}, host_resident=True),
        indexer,
        group({"resident": resident}, enable_kv_transfer=False),
        group({"hot": hot}, enable_kv_transfer=False),
    ]


def _layer(layout: Layout, group: CacheGroup, steps_in_flight: int) -> Any:
    if group.kind == "mamba":
        alignment = layout.config.checkpoint_alignment if layout.node.prefix_cache else 0
        checkpoints = {
            "num_prefill_checkpoint_blocks": 1,
            "prefill_checkpoint_alignment": alignment,
        }
        return managers.MambaManager.layer_config(
            interface.MambaSpec(block_size=group.block_size, **_STATE),
            enable_prefix_caching=layout.node.prefix_cache,
            num_speculative_blocks=layout.node.num_drafts,
            **(checkpoints if alignment else {}),
        )
    spec = interface.AttentionSpec(block_size=group.block_size, **_HEADS)
    match group.kind:
        case "sliding-window":
            kept = layout.lookahead.provisional
            return managers.SlidingWindowManager.layer_config(
                spec, sliding_window=group.window, extra_retained_tokens=kept
            )
        case "replayed-window":
            return managers.SlidingWindowManager.layer_config(
                spec, sliding_window=group.window, bounded_replay=True
            )
        case "draft-window":
            return managers.DFlashSlidingWindowManager.layer_config(
                spec,
                sliding_window=group.window,
                num_speculative_tokens=layout.node.num_drafts,
                max_in_flight_steps=steps_in_flight,
                num_lookahead_tokens=layout.lookahead.slots,
            )
        case "reference-window":
            return managers.RSWAManager.layer_config(spec, rswa_window=group.window)
        case "chunked-local":
            manager = managers.ChunkedLocalAttentionManager
            return manager.layer_config(spec, attention_chunk_size=group.window)
        case "cross-attention":
            return managers.CrossAttentionManager.layer_config(spec)
        case "ring":
            return managers.CircularBufferManager.layer_config(spec)
    return managers.FullAttentionManager.layer_config(spec)


def _group_by_spec(layout: Layout, group: CacheGroup, name: str) -> Any:
    size = group.block_size
    if group.kind == "mamba":
        spec = interface.MambaSpec(
            block_size=size,
            mamba_cache_mode=mamba_cache_mode(layout),
            num_speculative_blocks=layout.node.num_drafts,
            **_STATE,
        )
    elif group.kind == "sliding-window":
        spec = call(
            interface.SlidingWindowSpec,
            block_size=size,
            sliding_window=group.window,
            extra_retained_tokens=layout.lookahead.provisional,
            **_HEADS,
        )
    elif group.kind == "chunked-local":
        kind = interface.ChunkedLocalAttentionSpec
        spec = kind(block_size=size, attention_chunk_size=group.window, **_HEADS)
    elif group.kind == "cross-attention":
        spec = interface.CrossAttentionSpec(block_size=size, **_HEADS)
    else:
        spec = interface.FullAttentionSpec(block_size=size, **_HEADS)
    return interface.KVCacheGroupSpec([name], spec)


def plan(layout: Layout, cache: Any, vllm_config: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """For each group, the length of a table row and the blocks that startup counts for it."""
    groups = cache.kv_cache_groups[own_groups(layout)]
    if not hasattr(groups[0], "max_allocated_blocks_per_request"):
        return (), ()
    longest = max(layout.max_model_len, layout.encoder_len)
    return (
        tuple(group.max_num_blocks_per_req(vllm_config, longest) for group in groups),
        tuple(group.max_allocated_blocks_per_request(vllm_config) for group in groups),
    )


def mamba_cache_mode(layout: Layout) -> str:
    return "align" if layout.recurrent and layout.node.prefix_cache else "none"
