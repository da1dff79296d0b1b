"""vLLM's GPU worker, without what measures or tunes a real device."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from vllm.v1.worker import gpu_worker, worker_base
from vllm.v1.worker.gpu import cudagraph_utils, model_runner

from pagedcheck.adapters.crashes import under_test
from pagedcheck.adapters.engine.device import memory
from pagedcheck.adapters.engine.device.lag import lag
from pagedcheck.adapters.engine.device.process_group import join_process_group
from pagedcheck.adapters.engine.model import loader, rope
from pagedcheck.adapters.hardware import copies
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import EngineCrash

NEEDED_BY = ("runner",)

# It tunes the kernels of real models, and imports them all.
gpu_worker.kernel_warmup = lambda *_, **__: None
gpu_worker.report_usage_stats = lambda *_, **__: None
gpu_worker.freeze_gc_heap = lambda: None
# The pieces of a compiled model would run as the whole does, on the same padded inputs.
cudagraph_utils.has_compiled_submodule = model_runner.has_compiled_submodule = lambda _: True
cudagraph_utils.tqdm = lambda items, **_: items


class GpuWorker(gpu_worker.Worker):  # type: ignore[misc]
    def init_device(self) -> None:
        self.models = loader.starting[-1]
        self.is_serving = False
        self.crash: EngineCrash | None = None
        """Of its first warm-up. It is raised in the episode, where it counts as a finding."""
        self.device = memory.DEVICE if self.models.device == "cpu" else torch.device("cuda", 0)
        join_process_group(1)
        gpu_worker.init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "fake"
        )
        with self._with_encoder():
            self._init_workspace_and_model_runner()
        self.model_runner.load_lora_model = self._load_adapters

    def _load_adapters(self, model: Any, *_: object) -> Any:
        self.model_runner.lora_manager = loader.adapter_manager(self.models.batch)
        return model

    @contextmanager
    def _with_encoder(self) -> Iterator[None]:
        """Only the worker may think so. The rest of vLLM would ask for a real model's processor."""
        config = self.models.layout.config
        if not config.max_media:
            yield
            return
        with patch.multiple(
            type(self.model_config),
            supports_multimodal_inputs=True,
            uses_mrope=config.mrope,
            mrope_num_dims=rope.DIMENSIONS,
        ):
            yield

    def _maybe_get_memory_pool_context(self, tag: str) -> AbstractContextManager[None]:
        return nullcontext()

    def _scoped_allocator_max_split(self, max_split_size_mb: int) -> AbstractContextManager[None]:
        return nullcontext()

    def _maybe_activate_jit_monitor(self) -> None:
        pass

    def load_model(self, **options: Any) -> None:
        with self._with_encoder():
            super().load_model(**options)

    def determine_available_memory(self) -> int:
        """Any amount does, since `num_gpu_blocks_override` sets the pool."""
        return 1 << 50

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        self.models.assign_groups(kv_cache_config)
        super().initialize_from_config(kv_cache_config)
        if self.models.layout.config.connector is not None:
            storage = next(iter(self.models.layers.values())).words[0].untyped_storage()
            copies.add_cache(torch.empty(0, dtype=torch.int32).set_(storage).numpy())

    def compile_or_warm_up_model(self) -> Any:
        """A warm-up takes as long as an episode, so an engine without graphs starts cold."""
        no_time = worker_base.CompilationTimes(0.0, 0.0)
        if self.models.layout.config.cuda_graphs == "none" and not self.is_serving:
            return no_time
        self.vllm_config.kernel_config.enable_jit_warmup = _has_room_for_dummy_requests(
            self.models.layout
        )
        warm_up = super().compile_or_warm_up_model
        with self._with_encoder(), patch.object(lag, "in_warm_up", True):
            if self.is_serving:
                return warm_up()
            try:
                under_test("warm-up", warm_up)
            except EngineCrash as crash:
                self.crash = crash
        torch.accelerator.synchronize()  # The first request comes long after the start-up.
        return no_time


def _has_room_for_dummy_requests(layout: Layout) -> bool:
    """vLLM warms its kernels up on a prompt and five decodes, and takes it that those fit."""
    rows, ahead = 1 + layout.node.num_drafts, layout.lookahead
    fits_a_step = layout.node.token_budget >= rows + 1 + ahead.inputs + ahead.slots
    fits_the_pool = not layout.has_tight_pool
    return fits_a_step and fits_the_pool and layout.max_model_len >= 1 + 6 * rows + ahead.slots
