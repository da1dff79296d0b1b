"""Describes a model's layers to vLLM's planner, and reads back the groups that it made of them."""

import math
import mmap
from typing import Any

import torch
from msgspec.structs import replace
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import single_type_kv_cache_manager as managers

from pagedcheck.adapters.drift import has, needed_by
from pagedcheck.spec.config import MAX_TENSOR_PARALLEL, CacheGroup
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout

_BY_MANAGER = has("KVCacheLayerConfig.manager_config")
"""Whether a layer names its manager. In older releases each kind has a spec class instead."""
_RARE = ("reference-window", "draft-window", "replayed-window", "ring", "mamba-checkpoints")
_NO_MANAGER = "it is modelled only where a layer names its manager"
LACKS = (
    {}
    if _BY_MANAGER
    else dict.fromkeys((*_RARE, "hisparse", "runner", "connector-workers"), _NO_MANAGER)
)


RUNNER_SLOT_BYTES = 256
"""The real runner allocates the cache. This holds a stamp for each draft."""
LAYER_COPIES = 2
"""A connector's own worker half gets each layer so many times, so that it can mix them up."""


def page_bytes(layout: Layout) -> int:
    """Of a block of the plainest layer. Offloading rounds it up to whole pages of memory."""
    config, unit = layout.config, mmap.PAGESIZE
    if config.runner:
        unit = RUNNER_SLOT_BYTES
    elif config.has_real_workers:  # Small, since it is compared at each step.
        unit = (96 if layout.recurrent else 16) * _heads(layout) * layout.node.block_scale
    return unit * math.lcm(*(group.block_size for group in config.groups))


def _heads(layout: Layout) -> int:
    """On one rank."""
    return max(layout.config.kv_heads // layout.node.tensor_parallel, 1)


def by_worker(layout: Layout, steps_in_flight: int) -> list[dict[str, Any]]:
    """What each worker reports. Every stage of a pipeline has one run of the model's layers."""
    config = layout.config
    used: list[str] = [group.kind for group in layout.groups]
    used += ["mamba-checkpoints"] * bool(config.checkpoint_alignment or config.junction_checkpoints)
    used += ["hisparse"] * config.is_tiered
    if missing := [feature for feature in used if feature in LACKS]:
        raise Unsupported(f"{missing[0]}: {LACKS[missing[0]]}")
    if config.is_tiered:
        layers = _sparse_layers(layout)
    elif config.encoder_only:
        layers = []
    else:
        describe = with_manager if _BY_MANAGER else _as_spec
        layers = [describe(layout, group, steps_in_flight) for group in layout.groups]
        layers *= LAYER_COPIES if config.has_real_workers else 1
    return [
        {f"layers.{stage * len(layers) + index}": layer for index, layer in enumerate(layers)}
        for stage in range(layout.node.pipeline_stages)
        for _ in range(config.context_parallel * layout.node.tensor_parallel)
    ]


def as_planned(layout: Layout, cache: Any) -> Layout:
    """The layout whose groups are those of the scheduler's `KVCacheConfig`."""
    config, groups = layout.config, []
    for planned in cache.kv_cache_groups[own_groups(layout)]:
        numbers = [int(name.split(".")[1]) for name in planned.layer_names]
        layers = [config.groups[number % len(config.groups)] for number in numbers]
        # The planner may give a window's layers the whole table of full attention.
        group = next((layer for layer in layers if layer.kind == "full"), layers[0])
        if len({layer.precision for layer in layers}) > 1:
            group = replace(group, precision="mixed")
        if group.follows_tokens:
            size = planned.block_size if _BY_MANAGER else planned.kv_cache_spec.block_size
            group = replace(group, block_size=size * config.context_parallel)
        groups.append(group)
    node = replace(layout.node, num_blocks=cache.num_blocks, block_scale=1)
    return Layout(replace(config, groups=tuple(groups), **{layout.name: node}), layout.name)


def own_groups(layout: Layout) -> slice:
    """Where the layout's groups lie among vLLM's. HiSparse has three more around its indexer."""
    return slice(1, 2) if layout.config.is_tiered else slice(0, None)


def worker_limits(
    layout: Layout, cache: Any, vllm_config: Any
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """For each group, the length of a table row and the blocks that startup counts for it."""
    if not has("KVCacheGroup.max_allocated_blocks_per_request"):
        return (), ()
    groups = cache.kv_cache_groups[own_groups(layout)]
    longest = max(layout.max_model_len, layout.encoder_len)
    return (
        tuple(group.max_num_blocks_per_req(vllm_config, longest) for group in groups),
        tuple(group.max_allocated_blocks_per_request(vllm_config) for group in groups),
    )


def block_size_on_a_rank(layout: Layout, layer: CacheGroup) -> int:
    return layer.block_size // (layout.config.context_parallel if layer.follows_tokens else 1)


def _attention(kind: Any, layout: Layout, layer: CacheGroup, **more: Any) -> Any:
    """Its head is as wide as it takes to fill its page with K and V."""
    size, dtype = block_size_on_a_rank(layout, layer), torch.float16
    if layer.precision == "fp8":
        # A connector computes on its cache, and the CPU has few operations on 8-bit floats.
        dtype = torch.uint8 if layout.config.has_real_workers else torch.float8_e4m3fn
    heads = _heads(layout)
    head_size = layer.page * page_bytes(layout) // (2 * size * heads * dtype.itemsize)
    if layout.config.mla:
        kind, head_size = _latent_attention(), 2 * head_size
    return kind(block_size=size, num_kv_heads=heads, head_size=head_size, dtype=dtype, **more)


@needed_by("connector-workers")
def _latent_attention() -> Any:
    return interface.MLAAttentionSpec


@needed_by("connector-workers")
def _sharded_state(layout: Layout, layer: CacheGroup) -> Any:
    """As Mamba2's: a convolution of two projections and a temporal state, split by heads."""
    from vllm.model_executor.layers.mamba import mamba_utils

    if not hasattr(mamba_utils, "create_conv_temporal_state_spec"):
        raise Unsupported("this vLLM's states do not say how they are split over ranks")
    heads = MAX_TENSOR_PARALLEL // layout.node.tensor_parallel
    spec = interface.MambaSpec(
        block_size=layer.block_size,
        shapes=((2, 2 * heads), (heads, 2)),  # Rows first, which is vLLM's default.
        dtypes=(torch.int32, torch.int32),
        page_size_padded=layer.page * page_bytes(layout),
    )
    return mamba_utils.create_conv_temporal_state_spec(spec, {"x": heads, "B": heads})


@needed_by("mamba")
def _state(layout: Layout, layer: CacheGroup, **more: Any) -> Any:
    if layout.config.has_real_workers and not layout.config.runner:
        return _sharded_state(layout, layer)
    shape = (1, layer.page * page_bytes(layout) // torch.float16.itemsize)
    one_state = {"shapes": (shape,), "dtypes": (torch.float16,)}
    return interface.MambaSpec(block_size=layer.block_size, **one_state | more)


def with_manager(layout: Layout, layer: CacheGroup, steps_in_flight: int) -> Any:
    """A layer's description, for a release in which it names its manager."""
    if layer.kind == "mamba":
        return mamba(layout, layer)
    spec = _attention(interface.AttentionSpec, layout, layer)
    match layer.kind:
        case "sliding-window" | "replayed-window":
            return _window(spec, layer)
        case "draft-window":
            return _draft_window(spec, layer, layout, steps_in_flight)
        case "reference-window":
            return _reference_window(spec, layer)
        case "chunked-local":
            return _chunked_local(spec, layer)
        case "cross-attention" | "ring":
            return _cross_attention_or_ring(spec, layer)
    return managers.FullAttentionManager.layer_config(spec)


@needed_by("mamba")
def mamba(layout: Layout, layer: CacheGroup, **states: Any) -> Any:
    return managers.MambaManager.layer_config(
        _state(layout, layer, **states),
        enable_prefix_caching=layout.node.prefix_cache,
        num_speculative_blocks=layout.node.num_drafts,
        **_checkpoints(layout),
        **_chunk_alignment(layout),
    )


@needed_by("mamba-checkpoints")
def _checkpoints(layout: Layout) -> dict[str, int]:
    if not (layout.node.prefix_cache and (alignment := layout.config.checkpoint_alignment)):
        return {}
    return {"num_prefill_checkpoint_blocks": 1, "prefill_checkpoint_alignment": alignment}


@needed_by("layers")
def _chunk_alignment(layout: Layout) -> dict[str, int]:
    if not layout.config.chunk_alignment:
        return {}
    if not has("prefill_chunk_alignment"):
        raise Unsupported("this vLLM does not align the chunks of a recurrent layer")
    return {"prefill_chunk_alignment": layout.config.chunk_alignment}


@needed_by("sliding-window", "replayed-window")
def _window(spec: Any, layer: CacheGroup) -> Any:
    options: dict[str, bool] = {}
    if layer.kind == "replayed-window":
        options["bounded_replay"] = True
    if layer.reads_first:
        if not has("same_step_hits"):
            raise Unsupported("this vLLM has no window that reads before it writes")
        options["same_step_hits"] = False
    return managers.SlidingWindowManager.layer_config(spec, sliding_window=layer.window, **options)


@needed_by("draft-window")
def _draft_window(spec: Any, layer: CacheGroup, layout: Layout, steps_in_flight: int) -> Any:
    return managers.DFlashSlidingWindowManager.layer_config(
        spec,
        sliding_window=layer.window,
        num_speculative_tokens=layout.node.num_drafts,
        max_in_flight_steps=steps_in_flight,
        num_lookahead_tokens=layout.lookahead.slots,
    )


@needed_by("reference-window")
def _reference_window(spec: Any, layer: CacheGroup) -> Any:
    return managers.RSWAManager.layer_config(spec, rswa_window=layer.window)


@needed_by("chunked-local")
def _chunked_local(spec: Any, layer: CacheGroup) -> Any:
    manager = managers.ChunkedLocalAttentionManager
    return manager.layer_config(spec, attention_chunk_size=layer.window)


@needed_by("cross-attention", "ring")
def _cross_attention_or_ring(spec: Any, layer: CacheGroup) -> Any:
    if layer.kind == "ring":
        return managers.CircularBufferManager.layer_config(spec)
    return managers.CrossAttentionManager.layer_config(spec)


@needed_by("hisparse")
def _sparse_layers(layout: Layout) -> list[Any]:
    """The planner adds the resident pages and hot regions."""
    [layer], roles = layout.groups, interface.SparseCacheRole
    specs = (
        _attention(interface.MLAAttentionSpec, layout, layer, cache_role=role, head_size_v=None)
        for role in (roles.SPARSE, roles.INDEXER)
    )
    return [managers.FullAttentionManager.layer_config(spec) for spec in specs]


def _as_spec(layout: Layout, layer: CacheGroup, steps_in_flight: int) -> Any:
    """As `with_manager`, for the older releases."""
    if layer.reads_first or layout.config.chunk_alignment:
        raise Unsupported("this vLLM can't describe such a layer")
    match layer.kind:
        case "mamba":
            mode, drafts = mamba_cache_mode(layout), layout.node.num_drafts
            return _state(layout, layer, mamba_cache_mode=mode, num_speculative_blocks=drafts)
        case "sliding-window":
            kind = interface.SlidingWindowSpec
            return _attention(kind, layout, layer, sliding_window=layer.window)
        case "chunked-local":
            kind = interface.ChunkedLocalAttentionSpec
            return _attention(kind, layout, layer, attention_chunk_size=layer.window)
        case "cross-attention":
            return _attention(interface.CrossAttentionSpec, layout, layer)
    return _attention(interface.FullAttentionSpec, layout, layer)


def mamba_cache_mode(layout: Layout) -> str:
    return "align" if layout.recurrent and layout.node.prefix_cache else "none"
