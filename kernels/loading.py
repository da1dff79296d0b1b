"""Imports one vLLM tree for its kernels, and lets their wrappers run on a device."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, Literal
from unittest.mock import patch

from pagedcheck.spec.errors import CouldNotCheck

Device = Literal["cpu", "cuda"]


def load_kernels(device: Device) -> str:
    """For a tree that is being imported. Returns where its kernels run, in words."""
    import torch
    import triton
    from vllm.triton_utils import HAS_TRITON

    from pagedcheck.kernels import launches

    if not HAS_TRITON:
        raise CouldNotCheck(f"This vLLM refuses Triton {triton.__version__}.")
    launches.install(device)
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, compiled by Triton {triton.__version__}"
    return f"the CPU, as native code made from the IR of Triton {triton.__version__}"


@contextmanager
def on_device(device: str) -> Iterator[None]:
    """vLLM's CUDA platform needs its compiled extension, which a release here does not have."""
    import torch
    from vllm.platforms import current_platform

    platform = type(current_platform)
    # The CPU reads host memory, and a GPU reads pinned host memory at the same address.
    replacements: list[tuple[Any, str, Any]] = [
        (platform, "device_type", device),
        (platform, "get_accelerator_view_from_cpu_tensor", staticmethod(_itself)),
    ]
    if device == "cpu":
        factories = ("empty", "full", "ones", "tensor", "zeros")
        replacements += [(torch, name, _unpinned(getattr(torch, name))) for name in factories]
        replacements += [
            (torch.Tensor, "pin_memory", _itself),
            (torch.Tensor, "is_pinned", lambda *_: False),
            (torch.cuda, "get_device_capability", lambda *_: (9, 0)),
        ]
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement, create=True))
        yield


def _itself(tensor: Any, *_: object) -> Any:
    return tensor


def _unpinned(factory: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(factory)
    def make(*arguments: Any, pin_memory: bool = False, **options: Any) -> Any:
        return factory(*arguments, **options)

    return make
