"""Checks every load and store of an interpreted launch against the tensor it is meant for.

A pointer keeps the tensor that it was derived from, so a stray index is caught even where it lands
in another tensor. A lane that strays is masked out: the launch goes on, and harms nothing.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
from triton.runtime import interpreter

from pagedcheck.kernels.regions import Region, Stray

_ORIGIN = "pagedcheck.origin"
_KEEP_ORIGIN = ("splat", "broadcast", "expand_dims", "reshape", "trans", "bitcast")
# For each kind of access, the positions of its pointers and of its mask among its arguments.
_ACCESSES = {"masked_load": (0, 1), "masked_store": (0, 2), "atomic_rmw": (1, 3)}


@contextmanager
def checking(regions: Sequence[Region], report: Callable[[Stray], None]) -> Iterator[None]:
    builder = interpreter.interpreter_builder
    bounds = _Bounds(regions, report)
    wrappers = {"create_addptr": bounds.deriving(builder.create_addptr)}
    for name in _KEEP_ORIGIN:
        wrappers[f"create_{name}"] = _keeping_origin(getattr(builder, f"create_{name}"))
    for name in _ACCESSES:
        wrappers[f"create_{name}"] = bounds.guarding(name, getattr(builder, f"create_{name}"))
    vars(builder).update(wrappers)
    try:
        yield
    finally:
        for name in wrappers:
            delattr(builder, name)


def _keeping_origin(operation: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        result = operation(*arguments)
        for argument in arguments:
            if isinstance(argument, interpreter.TensorHandle) and _ORIGIN in argument.attr:
                result.attr[_ORIGIN] = argument.attr[_ORIGIN]
        return result

    return run


class _Bounds:
    def __init__(self, regions: Sequence[Region], report: Callable[[Stray], None]) -> None:
        self.regions = regions
        self.report = report
        # Of two tensors that start together the longer counts, and of two alike the first.
        self.starting_at: dict[int, Region] = {}
        for region in sorted(regions, key=lambda region: -region.end):
            self.starting_at.setdefault(region.start, region)

    def origin(self, pointers: Any) -> Region | None:
        """None for pointers that were computed as integers, or chosen lane by lane."""
        origin: Region | None = pointers.attr.get(_ORIGIN)
        if origin is None and (pointers.data == pointers.data.flat[0]).all():
            return self.starting_at.get(int(pointers.data.flat[0]))
        return origin

    def deriving(self, add: Callable[..., Any]) -> Callable[..., Any]:
        def run(pointers: Any, offsets: Any) -> Any:
            result = add(pointers, offsets)
            result.attr[_ORIGIN] = self.origin(pointers)
            return result

        return run

    def guarding(self, name: str, access: Callable[..., Any]) -> Callable[..., Any]:
        pointers_at, mask_at = _ACCESSES[name]

        def run(*given: Any) -> Any:
            arguments = list(given)
            pointers, mask = given[pointers_at], given[mask_at]
            addresses, origin = pointers.data.view(np.int64), self.origin(pointers)
            width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
            candidates = self.regions if origin is None else [origin]
            strays = mask.data.astype(bool)
            for region in candidates:
                strays = strays & ((addresses < region.start) | (addresses > region.end - width))
            if strays.any():
                verb = "load" if name == "masked_load" else "store"
                self._report(verb, int(addresses[strays].flat[0]), candidates)
                arguments[mask_at] = interpreter.TensorHandle(mask.data & ~strays, mask.dtype)
            return access(*arguments)

        return run

    def _report(self, verb: str, address: int, candidates: Sequence[Region]) -> None:
        frame: FrameType | None = sys._getframe()
        while frame is not None and not _is_in_kernel(frame):
            frame = frame.f_back
        assert frame is not None
        file = frame.f_globals["__name__"].replace(".", "/") + ".py"
        self.report(Stray.nearest(candidates, verb, address, file, frame.f_lineno))


def _is_in_kernel(frame: FrameType) -> bool:
    return not frame.f_globals["__name__"].startswith(("triton.", "pagedcheck.kernels."))
