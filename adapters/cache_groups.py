"""Builds vLLM's `KVCacheConfig` for a layout, as its planner would from a model's layers."""

from typing import Any

import torch
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import single_type_kv_cache_manager as managers

from pagedcheck.adapters.compat import call
from pagedcheck.spec.config import CacheGroup
from pagedcheck.spec.layout import Layout

BLOCK_BYTES = 1 << 20
"""Only offloading reads sizes in bytes. A round one survives its page alignment."""

_HEADS = {"num_kv_heads": 1, "head_size": 8, "dtype": torch.float16}
_STATE = {"shapes": ((1, 8),), "dtypes": (torch.float16,)}


def kv_cache_config(layout: Layout, retention_interval: int | None) -> Any:
    names = [f"layer.{index}" for index in range(len(layout.groups))]
    make = _group_by_manager if hasattr(interface, "ManagerConfig") else _group_by_spec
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
        kv_cache_groups=[make(layout, *pair) for pair in zip(layout.groups, names, strict=True)],
        prefix_cache_retention_interval=retention_interval,
    )


def _group_by_manager(layout: Layout, group: CacheGroup, name: str) -> Any:
    if group.kind == "mamba":
        layer = managers.MambaManager.layer_config(
            interface.MambaSpec(block_size=group.block_size, **_STATE),
            enable_prefix_caching=layout.node.prefix_cache,
            num_speculative_blocks=layout.node.num_drafts,
        )
        return interface.KVCacheGroup.from_layers({name: layer})
    spec = interface.AttentionSpec(block_size=group.block_size, **_HEADS)
    if group.kind == "sliding-window":
        layer = managers.SlidingWindowManager.layer_config(
            spec, sliding_window=group.window, extra_retained_tokens=layout.lookahead.provisional
        )
    elif group.kind == "chunked-local":
        manager = managers.ChunkedLocalAttentionManager
        layer = manager.layer_config(spec, attention_chunk_size=group.window)
    else:
        layer = managers.FullAttentionManager.layer_config(spec)
    return interface.KVCacheGroup.from_layers({name: layer})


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
    else:
        spec = interface.FullAttentionSpec(block_size=size, **_HEADS)
    return interface.KVCacheGroupSpec([name], spec)


def mamba_cache_mode(layout: Layout) -> str:
    return "align" if layout.recurrent and layout.node.prefix_cache else "none"
