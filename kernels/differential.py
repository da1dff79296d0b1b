"""What a kernel test is, and how it says that a kernel is wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from hypothesis.strategies import SearchStrategy

from pagedcheck.reference.kernels.arrays import JUNK, Array
from pagedcheck.spec.finding import Violation
from pagedcheck.spec.kernel_cases import PLACEHOLDER, AnyCase

if TYPE_CHECKING:
    from pagedcheck.kernels.rig import Rig

TOLERANCES = {"float16": 4e-3, "float32": 1e-4}
"""Absolute and relative, for computed floats of order one. Copied floats must be equal."""
CPU_ONLY_INVARIANTS = ("kernel.in-bounds", "kernel.any-order")
"""A GPU neither reports each access nor runs programs in an order of our choice."""


@dataclass(frozen=True)
class KernelTest:
    name: str
    run: Callable[[Any, "Rig"], None]
    """Launches vLLM's code on a case, and raises `Mismatch` if the reference disagrees."""
    takes: type[AnyCase]
    files: tuple[str, ...]
    """The files under `vllm/v1/` that hold its kernels and their wrappers."""
    cases: SearchStrategy[Any] | tuple[AnyCase, ...] = ()
    """A strategy, or fixed cases that take their seed from the run."""
    examples: int = 100
    """How many to draw from the strategy, in the default profile."""
    only_with: str | None = None
    """A `module:name` under `vllm.v1`. A release without it has no such kernel, which is fine."""
    feature: str | None = None
    """The scheduler feature that its kernels serve, if they serve just one."""
    is_composite: bool = False
    """It checks kernels together, or the code around them. Each has a test of its own too."""
    is_optional: bool = False
    """It checks a mode that vLLM leaves off by default, and runs only in the full profile."""
    needs_host_memory: bool = False
    """It maps more memory than a GPU has."""


class Judgement(NamedTuple):
    """What one case came to."""

    launched: list[str]
    interpreted: dict[str, str]
    """Those that could not run as native code, each with what the translator lacks."""
    violation: Violation | None = None
    suspects: tuple[str, ...] = ()
    """The kernels of which one is at fault."""


class Mismatch(Exception):
    def __init__(self, what: str, message: str, invariant: str = "kernel.equals-reference") -> None:
        super().__init__(message)
        self.what = what
        self.invariant = invariant


def expect(what: str, actual: Any, expected: Array, tolerance: float = 0.0) -> None:
    """`actual` is a tensor or an array."""
    actual = actual if isinstance(actual, np.ndarray) else actual.cpu().numpy()
    if actual.shape != expected.shape:
        raise Mismatch(what, f"{what} has the shape {actual.shape}, not {expected.shape}.")
    wrong = ~np.isclose(actual, expected, tolerance, tolerance) if tolerance else actual != expected
    if wrong.any():
        first = tuple(int(i) for i in np.argwhere(wrong)[0])
        wanted = f"the reference has {expected[first]:.10g}"
        if expected[first] == JUNK:
            wanted = "nothing should write there"
        found = "never written" if actual[first] == JUNK else f"{actual[first]:.10g}"
        raise Mismatch(
            what,
            f"{what}{list(first) or ''} is {found}, but {wanted}. Wrong elements: {wrong.sum()}"
            f" of {wrong.size}.",
        )


def expect_no_placeholder(what: str, tokens: Any) -> None:
    values = tokens.tolist()
    if PLACEHOLDER in values:
        message = f"A placeholder reaches {what}, at index {values.index(PLACEHOLDER)}."
        raise Mismatch(what, message, "kernel.drops-placeholders")


class Buffers:
    """Each buffer twice: as a tensor for the kernel, and as an array for the reference.

    `compare` looks at all of them, so a kernel that writes into an input is caught too.
    """

    def __init__(self, rig: "Rig", **arrays: Array) -> None:
        self._arrays = {name: np.array(array) for name, array in arrays.items()}
        self.tensors = {name: rig.tensor(array) for name, array in self._arrays.items()}

    def __getattr__(self, name: str) -> Array:
        return self._arrays[name]

    def compare(self, **tolerances: float) -> None:
        for name, expected in self._arrays.items():
            expect(name, self.tensors[name], expected, tolerances.get(name, 0.0))
