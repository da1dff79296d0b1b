"""Supplies what a whole engine needs beyond its kernels. Import it before vLLM's workers."""

import os
from typing import Any

import torch
import vllm.v1.worker.cpu.shm  # noqa: F401  # vLLM's own stand-ins for streams and events.
from triton.runtime import interpreter
from vllm import _custom_ops
from vllm.platforms import current_platform

_PLATFORM_ANSWERS = {
    "get_attn_backend_cls": "vllm.v1.attention.backends.triton_attn.TritonAttentionBackend",
    "get_current_memory_usage": 0,
    "manual_seed_all": None,
    "num_compute_units": 1,
}


def _describe_platform() -> None:
    platform = type(current_platform)
    platform.dist_backend = "gloo"
    platform.dispatch_key = "CPU"
    for question, answer in _PLATFORM_ANSWERS.items():
        setattr(platform, question, classmethod(lambda *_, answer=answer, **__: answer))


def _replace_compiled_operations() -> None:
    """DFlash calls these two directly. They decide what KV is written, and never where."""

    def rms_norm(out: Any, rows: Any, weight: Any, epsilon: float) -> None:
        out.copy_(torch.nn.functional.rms_norm(rows, rows.shape[-1:], eps=epsilon))

    _custom_ops.rms_norm = rms_norm
    _custom_ops.rotary_embedding = lambda *_, **__: None


class _GridExecutor(interpreter.GridExecutor):  # type: ignore[misc]
    """The convolution's grid function assigns to its argument, which a GPU launch survives."""

    def __init__(self, function: Any, names: Any, grid: Any, *rest: Any) -> None:
        on_a_copy = (lambda arguments: grid(dict(arguments))) if callable(grid) else grid
        super().__init__(function, names, on_a_copy, *rest)


# A world of one process still opens a listening socket.
os.environ.update(VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
interpreter.GridExecutor = _GridExecutor
_describe_platform()
_replace_compiled_operations()
