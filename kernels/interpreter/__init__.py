"""Runs one launch in Triton's interpreter, in a process that otherwise compiles its kernels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from types import FunctionType
from typing import Any
from unittest.mock import patch

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from pagedcheck.kernels.interpreter import bounds
from pagedcheck.kernels.regions import Region, Stray

_interpreted = cache(interpreter.InterpretedFunction)


def launch(
    function: Callable[..., Any],
    arguments: dict[str, Any],
    regions: Sequence[Region],
    grid: tuple[int, ...],
    in_reverse: bool,
) -> Stray | None:
    """Returns the first access that was out of bounds."""
    strays: list[Stray] = []
    # Kernels compute with infinities in lanes that they then discard.
    with (
        _interpreting(in_reverse),
        bounds.checking(regions, strays.append),
        np.errstate(all="ignore"),
    ):
        try:
            _interpreted(function).run(grid=grid, warmup=False, **arguments)
        except interpreter.InterpreterError:
            if not strays:  # Otherwise it is an echo of the lanes that were masked out.
                raise
    return strays[0] if strays else None


@contextmanager
def _interpreting(in_reverse: bool) -> Iterator[None]:
    def both_languages() -> None: ...

    builder = interpreter.interpreter_builder
    forwards = builder.set_grid_idx

    def backwards(*index: int) -> None:
        forwards(*(size - 1 - i for size, i in zip(builder.grid_dim, index, strict=True)))

    replacements = (
        # It would redirect `triton.language` anew for each device function, and never put it back.
        (interpreter, "_patch_lang", lambda function: interpreter._LangPatchScope()),
        (JITFunction, "__call__", lambda kernel, *a, **k: _interpreted(kernel.fn)(*a, **k)),
        (builder, "set_grid_idx", backwards if in_reverse else forwards),
        # Where it would differ from a GPU.
        (tl, "range", _typed_range),
        (tl, "debug_barrier", lambda: None),
        (libdevice, "log1p", _log1p),
    )
    with ExitStack() as stack:
        # Triton patches the language modules that it finds among a function's globals.
        probe = FunctionType(both_languages.__code__, {"core": tl.core, "tl": tl})
        stack.callback(interpreter._patch_lang(probe).restore)
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        yield


def _typed_range(start: Any, stop: Any = None, step: Any = None, **_: Any) -> Iterator[Any]:
    """Compiled, the variable of a `tl.range` loop is a tensor, and kernels call its methods."""
    first, last = (0, start) if stop is None else (start, stop)
    for value in range(first, last, 1 if step is None else step):
        yield interpreter.interpreter_semantic.to_tensor(value)


def _log1p(x: Any) -> Any:
    return tl.tensor(interpreter.TensorHandle(np.log1p(x.handle.data), x.handle.dtype), x.type)
