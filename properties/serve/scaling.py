"""Scales a deployment down. Every switch stays, and each size keeps its order among the others.

So a token budget of many blocks never becomes one of a single block, and a defect that needs that
is not laid at the deployment's door.
"""

from collections.abc import Iterable
from functools import cache

from msgspec.structs import replace

from pagedcheck.spec.config import (
    MAX_TENSOR_PARALLEL,
    CacheGroup,
    Config,
    ConnectorConfig,
    NodeConfig,
    defaults,
)
from pagedcheck.spec.features import FEATURES, features_of
from pagedcheck.spec.legality import MAX_STEPS_IN_FLIGHT
from pagedcheck.spec.room import make_room
from pagedcheck.spec.scenario import Scenario
from pagedcheck.spec.served import Served

IMPLIED_FEATURES = {"layers", "tight-limits"}
"""Any episode may have them: they follow from the sizes and the model, which `scaled` sees to."""
_OF_THE_HARDWARE = "runner", "cuda_graphs", "device_lags"
_OF_THE_NETWORK = "slow_threads", "eager_copies", "concurrent_proxy"
_NEED_WORKERS = """
    real_workers decode_host_buffer bidirectional layerwise blocks_per_chunk disk_tier lazy_stores
"""
_COUNTS = "max_active_requests", "max_loads", "max_loads_per_step", "cache_aware_window"


@cache
def deployment_features(served: Served) -> tuple[frozenset[str], tuple[str, ...]]:
    """Those that each episode has, and all that one may have."""
    real = served.config
    required = set(features_of(Scenario(scaled(real, _PLAINEST), ()))) - IMPLIED_FEATURES
    traffic = {"request-options", "repetition", "structured-output", "runner"}
    traffic |= {"load-failure", "connector-workers"} if real.connector else set()
    traffic |= {"streaming"} if served.takes_sessions else set()
    return frozenset(required), tuple(name for name in FEATURES if name in required | traffic)


_PLAINEST = Config(16, (CacheGroup("full", 4),), NodeConfig(0, 0, 2))


def scaled(real: Config, like: Config) -> Config:
    """The deployment, with the sizes of `like` as far as their order allows."""
    size = _block_size(real, like)
    unit = min(group.block_size for group in real.groups)
    context = max(like.max_model_len, 2 * size)
    real_workers = _needs_workers(real) or (like.has_real_workers and real.connector is not None)
    on_runner = like.runner and (real_workers or real.connector is None)
    with_ranks = real_workers and not on_runner
    small = replace(
        real,
        max_model_len=context,
        groups=tuple(_group(group, like, size, unit) for group in real.groups),
        connector=real.connector and _connector(real.connector, like.connector, real_workers),
        match_unit=size // 2 * (0 < real.match_unit < unit),
        max_media=real.max_media and min(like.max_media or size, context),
        checkpoint_alignment=_part(real.checkpoint_alignment, size, unit),
        chunk_alignment=_part(real.chunk_alignment, size, unit),
        context_parallel=min(real.context_parallel, 2),
        kv_heads=_parallel_size(real.kv_heads) if with_ranks else 1,
        mla=real.mla and with_ranks,
        **{name: getattr(like, name) for name in _OF_THE_HARDWARE if on_runner},
    )
    most = max(node.tensor_parallel for node in real.nodes.values())
    for name, node in real.nodes.items():
        share = node.tensor_parallel * _parallel_size(most) // most
        ranks = _parallel_size(share) if with_ranks else 1
        node = _node(
            small, replace(node, tensor_parallel=ranks), like.nodes.get(name, like.main), unit
        )
        small = replace(small, **{name: node})
    return make_room(small)


def _parallel_size(count: int) -> int:
    """The largest that a scenario may have, and that is not above this count."""
    return next(n for n in (MAX_TENSOR_PARALLEL, 2, 1) if n <= max(count, 1))


def _part(tokens: int, size: int, unit: int) -> int:
    """For a length that is a block, or a part of one."""
    return tokens and (size if tokens >= unit else size // 2)


def _block_size(real: Config, like: Config) -> int:
    size, unit = (min(group.block_size for group in each.groups) for each in (like, real))
    drafts = max(node.num_drafts for node in real.nodes.values())
    size = _ordered(max(size, 2), unit, [(drafts, drafts)] * bool(drafts))
    parts = real.match_unit, real.checkpoint_alignment, real.chunk_alignment
    is_split = any(0 < part < unit for part in parts) or real.context_parallel > 1
    return max(size + size % 2, 4) if is_split else size


def _ordered(value: int, real: int, marks: Iterable[tuple[int, int]]) -> int:
    """The nearest value that compares with each small mark as the real one does with its own."""
    for small_mark, real_mark in marks:
        if real > real_mark:
            value = max(value, small_mark + 1)
        else:
            value = small_mark if real == real_mark else min(value, max(small_mark - 1, 1))
    return value


def _group(real: CacheGroup, like: Config, size: int, unit: int) -> CacheGroup:
    size *= 2 if real.block_size > unit and real.follows_tokens else 1
    if real.kind in ("full", "mamba", "ring"):
        return replace(real, block_size=size)
    window = next((each.window for each in like.groups if each.kind == real.kind), 2 * size)
    if real.window and real.window % real.block_size == 0:
        window = -(-window // size) * size
    return replace(real, block_size=size, window=window)


def _needs_workers(real: Config) -> bool:
    """Our models of the worker halves know none of this."""
    if (connector := real.connector) is None:
        return False
    usual = defaults(ConnectorConfig)
    return (
        any(getattr(connector, name) != usual[name] for name in _NEED_WORKERS.split())
        or connector.kind in ("simple-offload", "mooncake-store")
        or len({node.tensor_parallel for node in real.nodes.values()}) > 1
    )


def _connector(
    real: ConnectorConfig, like: ConnectorConfig | None, real_workers: bool
) -> ConnectorConfig:
    like = like or ConnectorConfig(real.kind)
    timing = {name: getattr(like, name) for name in _OF_THE_NETWORK if real_workers}
    if real.kind not in ("nixl-push", "mooncake"):
        timing.pop("concurrent_proxy", None)
    return replace(
        real,
        real_workers=real_workers,
        store_blocks=real.store_blocks and (like.store_blocks or 8),
        sync_load_blocks=real.sync_load_blocks and (like.sync_load_blocks or 2),
        blocks_per_chunk=min(real.blocks_per_chunk, 2),
        **timing,
    )


def _node(small: Config, real: NodeConfig, like: NodeConfig, unit: int) -> NodeConfig:
    size, rows = min(group.block_size for group in small.groups), 1 + real.num_drafts
    marks = [(rows, rows), (size, unit), (size + rows, unit + rows)]
    budget = _ordered(like.token_budget, real.token_budget, marks)

    def limit(name: str) -> int:
        value, own = getattr(real, name), getattr(like, name) or size
        return value and _ordered(own, value, [(budget, real.token_budget), *marks[:2]])

    is_sparse = real.prefix_cache and small.has_group("mamba", "sliding-window", "draft-window")
    return replace(
        real,
        num_blocks=like.num_blocks,
        token_budget=budget,
        max_requests=min(like.max_requests, real.max_requests),
        long_prefill_threshold=limit("long_prefill_threshold"),
        max_scheduled_tokens=limit("max_scheduled_tokens"),
        retention_interval=real.retention_interval and 2 * size if is_sparse else None,
        whole_media=real.whole_media and small.max_media > 0,
        async_steps=min(real.async_steps, MAX_STEPS_IN_FLIGHT),
        pipeline_stages=min(real.pipeline_stages, 3),
        max_adapters=min(real.max_adapters, 2),
        **{name: min(getattr(real, name), getattr(like, name) or 2) for name in _COUNTS},
    )
