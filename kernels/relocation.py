"""Tests that need no reference: moving pages to the far end of a pool must change no result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pagedcheck.kernels.differential import Mismatch
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.placement import Placement
from pagedcheck.kernels.rig import Rig
from pagedcheck.reference.kernels.arrays import Array
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.kernel_cases import Addresses

Launch = Callable[[Placement], list[Any]]
"""Launches kernels on a placement's cache, and returns their outputs."""

CASES = (
    # Triton passes a stride in 32 bits until it needs more, so the largest pool is not the worst.
    Addresses(6),
    Addresses(6, heads_outermost=True),
    Addresses(256),
    Addresses(256, layers=64),
)


class Relocations(Family):
    def __init__(self) -> None:
        super().__init__(takes=Addresses, cases=CASES, is_composite=True, needs_host_memory=True)

    def of(self, name: str, *modules: str, **own: Any) -> Callable[[Launch], Launch]:
        """`modules` are under `attention/ops`."""
        files = tuple(f"attention/ops/{module}.py" for module in modules)

        def add(launch: Launch) -> Launch:
            self.test(f"far-{name}", **{"files": files} | own)(partial(compare, launch))
            return launch

        return add


def compare(launch: Launch, case: Addresses, rig: Rig) -> None:
    near, far = Placement(case, rig, is_far=False), Placement(case, rig, is_far=True)
    expected = _results(launch, near)
    if not rig.launches:
        raise Unsupported("it launched no Triton kernel")
    # Two blank results would be equal wherever the kernel looked.
    for what, values in expected:
        if not (values.any() and np.isfinite(values).all()):
            raise Unsupported(f"even in a small pool, the {what} is all zeros or not finite")
    for (what, values), (_, moved) in zip(expected, _results(launch, far), strict=True):
        if wrong := np.count_nonzero(values != moved):
            raise Mismatch(
                what,
                f"The {what} changes when the pages move from the blocks {near.blocks} to"
                f" {far.blocks}. Wrong elements: {wrong} of {values.size}.",
            )


def _results(launch: Launch, placement: Placement) -> list[tuple[str, Array]]:
    """The cache comes first, since a wrong write also spoils what reads it."""
    outputs = [("output", output.float().numpy()) for output in launch(placement)]
    return [("cache", placement.pages()), *outputs]
