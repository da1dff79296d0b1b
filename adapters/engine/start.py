"""Starts the whole engine for one episode."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

from vllm.config import CUDAGraphMode
from vllm.distributed.elastic_ep import elastic_execute
from vllm.v1.worker.gpu import warmup
from vllm.v1.worker.gpu.spec_decode import rejection_sampler

from pagedcheck.adapters.connectors.base import NoConnector
from pagedcheck.adapters.engine.core import WholeEngine
from pagedcheck.adapters.engine.device import platform
from pagedcheck.adapters.engine.gpu_worker import GpuWorker
from pagedcheck.adapters.engine.model import loader
from pagedcheck.adapters.planner import models
from pagedcheck.spec.config import Config
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout

NEEDED_BY = ("runner",)
_CHUNK_BYTES = rejection_sampler.MAX_CHUNK_BYTES

switch_device_off = platform.switch_off


def switch_device_on(config: Config, device: str) -> None:
    """Once for all the nodes of an episode."""
    if config.connector is not None and device != "cpu":
        raise Unsupported("the fakes under a connector move host memory, and not a GPU's")
    if config.device_lags and device != "cpu":
        raise Unsupported("only the stand-in for a GPU can be made to lag")
    platform.switch_on(device, config.device_lags)


def start(
    layout: Layout, halves: type[NoConnector], make_config: Callable[..., Any], device: str
) -> WholeEngine:
    config = _vllm_config(layout, make_config)
    # A real batch has over a thousand rows before it is verified in chunks.
    row_bytes = 4 * config.model_config.get_vocab_size()
    rejection_sampler.MAX_CHUNK_BYTES = layout.config.verified_rows * row_bytes or _CHUNK_BYTES
    return WholeEngine(layout, config, halves, device)


def without_warm_up_guard() -> AbstractContextManager[object]:
    """Some releases import it at the top of the module that rescales, and others at each call."""
    holder = elastic_execute if hasattr(elastic_execute, "preserve_serving_state") else warmup
    return patch.object(holder, "preserve_serving_state", lambda *_: nullcontext())


def _vllm_config(layout: Layout, make_config: Callable[..., Any]) -> Any:
    graphs, node = layout.config.cuda_graphs, layout.node
    # Two sizes, so that most batches are padded and some fit no graph.
    sizes = sorted({min(size * (1 + node.num_drafts), node.token_budget) for size in (2, 5)})
    own = {
        "model_config": {"enforce_eager": graphs == "none"},
        "parallel_config": {"worker_cls": f"{GpuWorker.__module__}.{GpuWorker.__name__}"},
        "load_config": {"load_format": loader.LOAD_FORMAT},
        "compilation_config": {
            "mode": 0,
            "cudagraph_mode": "FULL",
            "cudagraph_capture_sizes": sizes,
        },
    }
    built = make_config(layout, own)
    if layout.recurrent:
        models.make_hybrid(built.model_config)
        recurrent = next(group for group in layout.groups if group.kind == "mamba")
        built.cache_config.mamba_block_size = recurrent.block_size
    if graphs == "piecewise":  # Past the validation, which asks for a compiled model.
        no_full = layout.config.pooling or layout.config.has_group("chunked-local")
        mode = CUDAGraphMode.PIECEWISE if no_full else CUDAGraphMode.FULL_AND_PIECEWISE
        built.compilation_config.cudagraph_mode = mode
    return built
