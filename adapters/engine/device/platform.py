"""Makes torch and vLLM's platform answer as on an H100, for as long as an engine needs it."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from vllm.platforms import current_platform
from vllm.platforms.interface import DeviceCapability

from pagedcheck.adapters.engine.device import basics, graphs, memory, streams
from pagedcheck.adapters.engine.device.lag import lag
from pagedcheck.kernels import cpu, gpu, launches

NEEDED_BY = ("runner",)
_ANSWERS = {
    "get_current_memory_usage": 0,
    "get_device_capability": DeviceCapability(9, 0),
    "get_device_name": "NVIDIA H100",
    "get_global_graph_pool": None,
    "graph_pool_handle": None,
    "is_pin_memory_available": True,
    "manual_seed_all": None,
    "num_compute_units": 1,
    "support_static_graph_mode": True,
    "update_block_size_for_backend": None,
}
# Programs run one after another. A kernel that waits at a barrier of its whole grid sizes that
# grid by these, and must get one program.
_PROPERTIES = SimpleNamespace(
    major=9,
    minor=0,
    multi_processor_count=1,
    warp_size=32,
    max_threads_per_multi_processor=32,
    regs_per_multiprocessor=1 << 16,
    shared_memory_per_multiprocessor=1 << 16,
    shared_memory_per_block_optin=1 << 16,
)


@cache
def _replacements(device: str) -> list[basics.Replacement]:
    platform = type(current_platform)
    answers = (
        (name, classmethod(lambda *_, a=answer, **__: a)) for name, answer in _ANSWERS.items()
    )
    view = memory.mapped if device == "cpu" else memory.mapped_on_a_gpu
    shared = [
        (platform, "get_accelerator_view_from_cpu_tensor", staticmethod(view)),
        (platform, "_enum", basics.CudaOnceImported()),
        (platform, "device_type", "cuda" if device == "cuda" else memory.DEVICE),
        *((platform, *answer) for answer in answers),
        # A start-up collects garbage several times, and each takes as long as ten episodes.
        *((gc, name, basics.nothing) for name in ("collect", "freeze", "unfreeze")),
        *graphs.replacements(),  # A GPU's own can't capture a model that runs on the host.
    ]
    if device == "cuda":
        return shared
    return [
        *shared,
        *streams.replacements(),
        *memory.replacements(),
        *(
            (torch.accelerator, name, basics.nothing)
            for name in ("empty_cache", "set_device_index")
        ),
        (torch.accelerator, "get_memory_info", lambda *_: (1 << 36, 1 << 36)),
        (torch.cuda, "get_device_properties", lambda *_: _PROPERTIES),
        (torch.cuda, "get_device_capability", lambda *_: (9, 0)),
    ]


_switched = ExitStack()


def switch_off() -> None:
    """Episodes with the simulated worker share the process, and must see none of this."""
    _switched.close()


def switch_on(device: str, lags: bool) -> None:
    """For a new engine."""
    switch_off()
    launches.install(device)
    _switched.enter_context(basics.replaced(_replacements(device)))
    _switched.enter_context(launches.launching_through(_launch))
    if device == "cpu":
        streams.queue.clear()
        memory.clear()
        lag.clear(lags)
        kernels = cpu.Device(memory.limits_of, memory.reachable)
        _switched.enter_context(cpu.using(kernels))
    else:
        gpu.start()
    _switched.enter_context(basics.filling_empty_tensors())


def _launch(kernel: Callable[[], Any]) -> Any:
    def run() -> Any:
        queue = streams.queue
        queue.last_launch = queue.current, queue.current.advance()
        return lag.run(kernel)

    return graphs.on_device(run)
