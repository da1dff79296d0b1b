"""Fills the gaps in Triton's interpreter, where it would differ from a GPU or just be slow."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

_SEMANTIC = interpreter.interpreter_semantic


def prepare() -> None:
    _patch_language_once()
    tl.range = _typed_range
    tl.debug_barrier = lambda: None
    libdevice.log1p = _log1p
    np.seterr(all="ignore")  # Kernels compute with infinities in lanes that they then discard.


@contextmanager
def in_reverse() -> Iterator[None]:
    """Run the programs of a grid last to first. A GPU promises no order at all."""
    builder = interpreter.interpreter_builder
    forwards = builder.set_grid_idx

    def backwards(*index: int) -> None:
        forwards(*(size - 1 - i for size, i in zip(builder.grid_dim, index, strict=True)))

    builder.set_grid_idx = backwards
    try:
        yield
    finally:
        del builder.set_grid_idx


def _patch_language_once() -> None:
    """The interpreter redirects `triton.language` anew for each launch and each call of a device
    function, which is most of a small launch's time. This process compiles nothing, so it can stay.
    """

    def both_languages() -> None: ...

    probe = FunctionType(both_languages.__code__, {"core": tl.core, "tl": tl})
    interpreter._patch_lang(probe)
    interpreter._patch_lang = lambda function: interpreter._LangPatchScope()


def _typed_range(start: Any, stop: Any = None, step: Any = None, **_: Any) -> Iterator[Any]:
    """Compiled, the variable of a `tl.range` loop is a tensor, and kernels call its methods."""
    first, last = (0, start) if stop is None else (start, stop)
    for value in range(first, last, 1 if step is None else step):
        yield _SEMANTIC.to_tensor(value)


def _log1p(x: Any) -> Any:
    return tl.tensor(interpreter.TensorHandle(np.log1p(x.handle.data), x.handle.dtype), x.type)
