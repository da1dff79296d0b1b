"""Device memory, and the copies between it and the host's.

What is known of a buffer is kept in attributes of its storage: `is_page_locked` (pinned),
`is_mapped` (the device has a view of it), `is_stored_to` (a kernel writes it) and `last_launch`.
"""

import weakref
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from pagedcheck.adapters.engine.device import pinning
from pagedcheck.adapters.engine.device.lag import lag
from pagedcheck.adapters.engine.device.streams import queue
from pagedcheck.kernels.regions import LIMITS, Region
from pagedcheck.spec.observations.worker import Race
from pagedcheck.spec.oracle import CORRUPT_TOKEN

NEEDED_BY = ("runner",)
_TENSOR = torch._C.TensorBase


class _Type(str):
    """A tensor here can't tell where it was meant to be, so it claims both places."""

    def __eq__(self, other: object) -> bool:
        return other in ("cuda", "cpu") or other is self

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class _Device(str):
    """torch reads it as the CPU, and vLLM as a GPU."""

    type = _Type("cuda")
    index = 0  # type: ignore[assignment]


DEVICE = _Device("cpu")
_addressed: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
"""The storages whose addresses the host has asked for, as it does for a table of pointers."""
races: list[Race] = []


def _data_ptr(tensor: Any) -> int:
    storage = tensor.untyped_storage()
    _addressed[storage.data_ptr()] = storage
    return int(_TENSOR.data_ptr(tensor))


def reachable() -> list[Region]:
    return [Region("a table's tensor", at, at + s.nbytes(), 1) for at, s in _addressed.items()]


def clear() -> None:
    _addressed.clear()
    races.clear()


def limits_of(name: str, tensor: Any) -> bytes:
    """For an argument of a kernel: all of its storage, since the runner passes views of buffers."""
    storage = tensor.untyped_storage()
    notes, start = vars(storage), storage.data_ptr()
    notes["last_launch"] = queue.last_launch
    size = storage.nbytes()
    is_watched = lag.is_on and "is_page_locked" in notes
    marks = lag.reads(name, storage, start, size, by_kernel=True) if is_watched else 0
    return LIMITS.pack(start, start + size, marks)


def mapped(tensor: Any) -> Any:
    """The device's view of pinned memory, which it reads where it lies."""
    tensor.untyped_storage().is_mapped = True
    return tensor


def mapped_on_a_gpu(tensor: Any) -> Any:
    """With unified addresses, pinned memory has the same one on the device."""
    layout = {"shape": (tensor.nbytes,), "typestr": "|u1", "data": (tensor.data_ptr(), False)}
    array = SimpleNamespace(__cuda_array_interface__={**layout, "version": 2}, owner=tensor)
    return torch.as_tensor(array, device="cuda").view(tensor.dtype).view(tensor.shape)


def _upload(source: Any, non_blocking: bool, copy: Callable[[], Any]) -> Any:
    storage = source.untyped_storage()
    is_queued = hasattr(storage, "is_page_locked" if non_blocking else "is_mapped")
    if not (is_queued and source.is_contiguous()):
        return copy()
    lag.reads("the source of a copy", storage, _TENSOR.data_ptr(source), source.nbytes)
    return lag.run(copy)


def _copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    copy = partial(_TENSOR.copy_, target, source)
    return _upload(source, non_blocking, copy) if torch.is_tensor(source) else copy()


def _to(tensor: Any, *arguments: Any, non_blocking: bool = False, **options: Any) -> Any:
    target = options.get("device", arguments[0] if arguments else None)
    move = partial(_TENSOR.to, tensor, *arguments, **options)
    if not isinstance(target, str | torch.device):
        return move()
    if target is not DEVICE:
        return _download(tensor, move(copy=True), non_blocking)
    # A storage that can't be resized is NumPy's, and so on the host.
    if pinning.is_pinned(tensor) or not tensor.untyped_storage().resizable():
        return _upload(tensor, non_blocking, partial(move, copy=True))
    return move()


def _download(source: Any, values: Any, non_blocking: bool) -> Any:
    """Until the host waits for it, the copy holds garbage."""
    stream, number = getattr(source.untyped_storage(), "last_launch", (queue.current, 0))
    if queue.current.clock.get(stream, 0) < number:
        races.append(Race("stream"))
    if not non_blocking:
        queue.current.synchronize()
        return values
    on_host = torch.full_like(values, CORRUPT_TOKEN)
    queue.add(lambda: _land(on_host, values))
    return on_host


def _land(target: Any, values: Any) -> None:
    with torch.inference_mode():
        _TENSOR.copy_(target, values)


def replacements() -> list[tuple[Any, str, Any]]:
    methods = {
        "copy_": _copy,
        "cpu": lambda tensor: _download(tensor, tensor.clone(), False),
        "data_ptr": _data_ptr,
        "device": DEVICE,
        "is_cuda": True,
        "to": _to,
    }
    return [
        *pinning.replacements(),
        *((torch.Tensor, *each) for each in methods.items()),
    ]
