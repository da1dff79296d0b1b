"""A node's workers as `EngineCore` sees them. Each has a cache and a connector, and no model."""

import copy
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import torch
from vllm import forward_context
from vllm.config import vllm as vllm_configs
from vllm.distributed import parallel_state
from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.distributed.kv_transfer.kv_connector.utils import KVOutputAggregator
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.attention.backend import AttentionBackend, MultipleOf
from vllm.v1.worker import utils
from vllm.v1.worker.gpu import kv_connector

from pagedcheck.adapters.compat import call
from pagedcheck.adapters.connectors.workers import seams
from pagedcheck.adapters.drift import has
from pagedcheck.adapters.engine.device.streams import Stream
from pagedcheck.adapters.hardware.copies import add_cache
from pagedcheck.adapters.hardware.machine import Fake, current
from pagedcheck.adapters.hardware.threads import Signal
from pagedcheck.adapters.planner.start_up import DescribingExecutor
from pagedcheck.spec.layout import Layout

NEEDED_BY = ("connector-workers",)
T = TypeVar("T")
_ALONE = ("_PP", "_PCP", "_DCP", "_DP")


@cache
def _backend(kernel_block_size: int) -> Any:
    class Backend(AttentionBackend):  # type: ignore[misc]
        @staticmethod
        def get_name() -> str:
            return "FLASH_ATTN"

        @staticmethod
        def get_supported_kernel_block_sizes(*_: object, **__: object) -> list[Any]:
            return [kernel_block_size or MultipleOf(1)]

    return Backend


class _Layer(AttentionLayerBase):  # type: ignore[misc]
    def __init__(self, description: Any, backend: Any) -> None:
        self.description, self.backend = description, backend

    def get_attn_backend(self) -> Any:
        return self.backend

    def get_kv_cache_config(self, vllm_config: Any) -> Any:
        return self.description


class _Collectives:
    def __init__(self, size: int) -> None:
        self.size, self.arrived = size, Signal()
        self.values: list[tuple[int, Any]] = []

    def gather(self, rank: int, value: Any) -> list[Any]:
        first = len(self.values) // self.size * self.size
        self.values.append((rank, value))
        self.arrived.notify()
        self.arrived.wait(lambda: len(self.values) >= first + self.size)
        return [value for _, value in sorted(self.values[first : first + self.size])]


class _Group(Fake):
    """vLLM's `GroupCoordinator`."""

    def __init__(self, collectives: _Collectives, rank: int) -> None:
        self.collectives, self.world_size = collectives, collectives.size
        self.rank = self.rank_in_group = self.local_rank = rank
        self.is_first_rank, self.is_last_rank = rank == 0, rank == self.world_size - 1

    def barrier(self) -> None:
        self.collectives.gather(self.rank, None)

    def broadcast_object(self, value: Any = None, src: int = 0) -> Any:
        return self.collectives.gather(self.rank, value)[src]


class Rank:
    def __init__(self, layout: Layout, vllm_config: Any, group: _Group) -> None:
        self.number = group.rank
        self.config = config = copy.copy(vllm_config)
        for name in ("parallel_config", "compilation_config", "cache_config"):
            setattr(config, name, copy.copy(getattr(config, name)))
        config.parallel_config.rank = group.rank
        self.layers = config.compilation_config.static_forward_context = {}
        self.process = seams.start_process(
            layout.name,
            (vllm_configs, "_current_vllm_config", config),
            (forward_context, "_forward_context", None),
            *((parallel_state, name, group) for name in ("_TP", "_WORLD")),
            *((parallel_state, name, _Group(_Collectives(1), 0)) for name in _ALONE),
        )
        self.caches: dict[str, Any] = {}
        self.runner_side: Any = None
        """vLLM's wrapper, which orders the calls to the connector."""
        self.connector: Any = None


class Ranks(DescribingExecutor):
    def __init__(self, layout: Layout, vllm_config: Any) -> None:
        super().__init__(layout, vllm_config)
        self.layout, self.vllm_config, self.machine = layout, vllm_config, current()
        self.ranks: list[Rank] = []

    def get_supported_kv_cache_layouts(self) -> list[list[str]]:
        chosen = self.layout.node.kv_layout
        return [[chosen] if chosen else each for each in super().get_supported_kv_cache_layouts()]

    def initialize_from_config(self, cache_configs: list[Any]) -> None:
        collectives = _Collectives(len(cache_configs))
        groups = (_Group(collectives, number) for number in range(len(cache_configs)))
        self.ranks = [Rank(self.layout, self.vllm_config, group) for group in groups]
        self.cache_configs = cache_configs
        size = cache_configs[0].kv_cache_tensors[0].size
        self.words = np.zeros((len(self.ranks), size // 4), np.int32)
        """The caches of all ranks."""
        self._on_all_at_once(self._initialize)

    def lay_out(self, words: Any) -> dict[str, Any]:
        """Each layer's view of one rank's cache."""
        cache, layout = self.cache_configs[0], self.vllm_config.cache_config
        sizes = [
            self._kernel_block_size(group) or group.block_size for group in cache.kv_cache_groups
        ]
        views: dict[str, Any] = utils.allocate_kv_cache(
            cache,
            torch.device("cpu"),
            layout.get_resolved_kv_cache_layout(),
            sizes,
            allocate=lambda size: torch.from_numpy(words.view(np.int8)),
        )
        return views

    def _kernel_block_size(self, group: Any) -> int:
        is_attention = hasattr(next(iter(group.kv_cache_specs.values())), "num_kv_heads")
        return self.layout.node.kernel_block_size * is_attention

    def _initialize(self, rank: Rank) -> None:
        cache, words = self.cache_configs[rank.number], self.words[rank.number]
        descriptions = self.describe()[rank.number]
        for group in cache.kv_cache_groups:
            backend = _backend(self._kernel_block_size(group))
            rank.layers.update((n, _Layer(descriptions[n], backend)) for n in group.layer_names)
        rank.config.cache_config.hash_block_size = cache.hash_block_size
        if has("CacheConfig.cache_hit_alignment_tokens"):
            rank.config.cache_config.cache_hit_alignment_tokens = cache.cache_hit_alignment_tokens
        kv_transfer_state.ensure_kv_transfer_initialized(rank.config, cache)
        rank.connector = kv_transfer_state.get_kv_transfer_group()
        rank.caches = self.lay_out(words)
        for name, view in rank.caches.items():
            rank.layers[name].bind_kv_cache(view)
        add_cache(words)
        rank.runner_side = call(
            kv_connector.ActiveKVConnector,
            vllm_config=rank.config,
            kv_cache_config=cache,
            kv_caches_dict=rank.caches,
            output_copy_stream=Stream(),
        )

    def _on_all_at_once(self, work: Callable[[Rank], object]) -> None:
        """They may wait for each other."""
        errors: list[Exception] = []

        def run(rank: Rank) -> None:
            try:
                work(rank)
            except Exception as error:
                errors.append(error)

        spawn = self.machine.spawn
        threads = [spawn("start-up", partial(run, rank), rank.process) for rank in self.ranks]
        self.machine.threads.block(lambda: errors or all(t.greenlet.dead for t in threads), None)
        if errors:
            raise errors[0]

    def on_each(self, work: Callable[[Rank], T]) -> list[T]:
        results = []
        for rank in self.ranks:
            with self.machine.inside(rank.process):
                results.append(work(rank))
        return results

    def collective_rpc(self, method: str, *_: object, **__: object) -> list[Any]:
        if method == "notify_kv_cache_ready":
            self.on_each(lambda rank: rank.connector.on_kv_cache_ready())
        return []

    def init_kv_output_aggregator(self, connector: Any) -> None:
        self.aggregator = KVOutputAggregator.from_connector(connector, len(self.ranks))

    def get_kv_connector_handshake_metadata(self) -> list[Any]:
        found = self.on_each(lambda rank: rank.connector.get_handshake_metadata())
        return [None if each is None else {(0, rank): each} for rank, each in enumerate(found)]


class AttentionMetadata(Fake):
    """The simulated worker has none. An episode of `runner` has vLLM's own."""


def input_batch(names: list[str], num_tokens: int) -> Any:
    return SimpleNamespace(req_ids=names, num_tokens=num_tokens, idx_mapping=None)
