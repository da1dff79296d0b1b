"""Sees every kernel launch in this process, interpreted or compiled."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction


class KernelLaunch(NamedTuple):
    function: Callable[..., Any]
    """The Python function under `@triton.jit`."""
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    """By parameter name, defaults included. Options such as `num_warps` are left out."""

    @property
    def name(self) -> str:
        return self.function.__name__


Watcher = Callable[[KernelLaunch], AbstractContextManager[object] | None]
"""Called before a launch. If it returns a context manager, the launch runs inside that."""

_watchers: list[Watcher] = []


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    _hook()
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


@cache
def _hook() -> None:
    for kind in (InterpretedFunction, JITFunction):
        kind.run = _watched(kind.run)


_signature = cache(inspect.signature)


def _watched(run: Callable[..., Any]) -> Callable[..., Any]:
    def watched(kernel: Any, *positional: Any, grid: Any, warmup: bool, **named: Any) -> Any:
        with ExitStack() as stack:
            if _watchers and not warmup:
                signature = _signature(kernel.fn)
                known = {key: value for key, value in named.items() if key in signature.parameters}
                bound = signature.bind(*positional, **known)
                bound.apply_defaults()
                arguments = dict(bound.arguments)
                sizes = grid(arguments) if callable(grid) else grid
                launch = KernelLaunch(kernel.fn, tuple(map(int, sizes)), arguments)
                for watcher in _watchers:
                    if (around := watcher(launch)) is not None:
                        stack.enter_context(around)
            return run(kernel, *positional, grid=grid, warmup=warmup, **named)

    return watched
