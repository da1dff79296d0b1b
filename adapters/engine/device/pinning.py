"""Pinned host memory, which is any other but for a mark on its storage."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch

NEEDED_BY = ("runner", "connector-workers")
_FACTORIES = ("empty", "empty_like", "full", "ones", "tensor", "zeros", "arange")


def is_pinned(tensor: Any, *_: object) -> bool:
    return hasattr(tensor.untyped_storage(), "is_page_locked")


def _pin(tensor: Any) -> Any:
    tensor.untyped_storage().is_page_locked = True
    return tensor


def _pinning(factory: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(factory)
    def make(*arguments: Any, pin_memory: bool = False, **options: Any) -> Any:
        tensor = factory(*arguments, **options)
        return _pin(tensor) if pin_memory else tensor

    return make


def _pin_memory(tensor: Any, *_: object) -> Any:
    return tensor if is_pinned(tensor) else _pin(tensor.clone())


@cache
def replacements() -> list[tuple[Any, str, Any]]:
    return [
        *((torch, name, _pinning(getattr(torch, name))) for name in _FACTORIES),
        (torch.Tensor, "is_pinned", is_pinned),
        (torch.Tensor, "pin_memory", _pin_memory),
    ]
