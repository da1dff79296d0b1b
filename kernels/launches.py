"""Every kernel launch of this process passes through here."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from triton.runtime.jit import JITFunction

from pagedcheck.kernels import cpu, gpu


class KernelLaunch(NamedTuple):
    function: Callable[..., Any]
    """The Python function under `@triton.jit`."""
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    """By parameter name, defaults included. Options such as `num_warps` are left out."""

    @property
    def name(self) -> str:
        return self.function.__name__


_watchers: list[Callable[[KernelLaunch], object]] = []
_queues: list[Callable[[Callable[[], Any]], Any]] = []
_signature = cache(inspect.signature)


@contextmanager
def watching(watcher: Callable[[KernelLaunch], object]) -> Iterator[None]:
    """It is called before each launch."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


@contextmanager
def launching_through(queue: Callable[[Callable[[], Any]], Any]) -> Iterator[None]:
    """It is handed each launch to call, and may keep it to call again."""
    _queues.append(queue)
    try:
        yield
    finally:
        _queues.remove(queue)


@cache
def install(device: str) -> None:
    """A process has one device."""
    run = cpu.run if device == "cpu" else gpu.run

    def launch(kernel: Any, *positional: Any, grid: Any, warmup: bool, **named: Any) -> Any:
        for watcher in () if warmup else _watchers:
            watcher(_described(kernel.fn, positional, named, grid))
        call = partial(run, kernel, *positional, grid=grid, warmup=warmup, **named)
        return _queues[-1](call) if _queues else call()

    JITFunction.run = launch


def _described(
    function: Callable[..., Any], positional: tuple[Any, ...], named: dict[str, Any], grid: Any
) -> KernelLaunch:
    signature = _signature(function)
    known = {key: value for key, value in named.items() if key in signature.parameters}
    bound = signature.bind(*positional, **known)
    bound.apply_defaults()
    sizes = grid(dict(bound.arguments)) if callable(grid) else grid
    return KernelLaunch(function, tuple(map(int, sizes)), dict(bound.arguments))
