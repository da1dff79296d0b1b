"""Imports one vLLM tree into this process, so that its Triton kernels can be launched."""

import importlib.metadata
import os
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Literal

from pagedcheck.adapters.trees.loader import importing
from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.spec.errors import CouldNotCheck

Device = Literal["cpu", "cuda"]
Mode = Literal["cpu", "cuda", "compile"]
"""`cpu` interprets kernels and `cuda` runs them. `compile` can only build them, with no driver."""


@cache
def load_kernels(tree: Tree, mode: Mode = "cpu") -> str:
    """Returns where kernels run, in words. A process can hold one tree, in one mode."""
    # With no visible device vLLM keeps the real Triton, though Triton has no active driver.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0") if mode == "cuda" else ""
    interpret = "1" if mode == "cpu" else "0"
    _supply_version()
    # Otherwise a GPU multiplies float32 matrices with ten bits of precision.
    exact = {"TRITON_F32_DEFAULT": "ieee"} if mode == "cuda" else {}
    with importing(tree, CUDA_VISIBLE_DEVICES=visible, TRITON_INTERPRET=interpret, **exact):
        import torch
        import triton

        if mode == "cuda" and not torch.cuda.is_available():
            raise CouldNotCheck(
                f"--device cuda needs a GPU, and torch {torch.__version__} sees none."
                " Leave the option out to run the kernels in Triton's interpreter."
            )
        _describe_platform("cuda" if mode == "cuda" else "cpu")
        if mode != "cuda":
            _do_without_gpu()
        if mode == "cpu":
            from pagedcheck.kernels import interpreter

            interpreter.prepare()
        from vllm.triton_utils import HAS_TRITON

        if not HAS_TRITON:
            raise CouldNotCheck(f"This vLLM refuses Triton {triton.__version__}.")
        if mode == "cuda":
            return f"{torch.cuda.get_device_name()}, compiled by Triton {triton.__version__}"
        return f"Triton {triton.__version__}'s {'interpreter' if mode == 'cpu' else 'compiler'}"


def _supply_version() -> None:
    """vLLM turns Triton off unless its installed version is that of a GPU build."""
    real = importlib.metadata.version

    def version(name: str) -> str:
        return "0" if name == "vllm" else real(name)

    vars(importlib.metadata)["version"] = version


def _describe_platform(device: Device) -> None:
    """vLLM's CUDA platform needs its compiled extension, which a release here does not have."""
    from vllm.platforms import current_platform

    platform = type(current_platform)
    platform.device_type = device
    platform.is_pin_memory_available = classmethod(lambda cls: True)

    from vllm.utils import torch_utils

    # The interpreter reads host memory, and a GPU reads pinned host memory at the same address.
    torch_utils.get_accelerator_view_from_cpu_tensor = lambda tensor: tensor
    platform.get_accelerator_view_from_cpu_tensor = staticmethod(lambda tensor: tensor)


def _do_without_gpu() -> None:
    import torch

    for factory in ("empty", "full", "ones", "tensor", "zeros"):
        setattr(torch, factory, _unpinned(getattr(torch, factory)))
    torch.Tensor.pin_memory = lambda self, *_: self
    torch.Tensor.is_pinned = lambda self, *_: False
    torch.cuda.get_device_capability = lambda *_: (9, 0)


def _unpinned(factory: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(factory)
    def make(*arguments: Any, pin_memory: bool = False, **options: Any) -> Any:
        return factory(*arguments, **options)

    return make
