"""Decorators that make a module's functions kernel tests."""

from collections.abc import Callable
from typing import Any

from pagedcheck.kernels import strategies
from pagedcheck.kernels.differential import KernelTest
from pagedcheck.kernels.rig import Rig
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.spec.kernel_cases import InputBatch

Run = Callable[[Any, Rig], None]
_ONE_GROUP = strategies.batches(max_groups=1)


class Family:
    """Keywords are fields of `KernelTest`. Those given here are the defaults of its tests.

    Tests run in the order in which they are added, so of two decorators the lower comes first.
    """

    def __init__(self, **shared: Any) -> None:
        self.shared = shared
        self.tests: list[KernelTest] = []

    def test(self, name: str, **own: Any) -> Callable[[Run], Run]:
        def add(run: Run) -> Run:
            self.tests.append(KernelTest(name, run, **self.shared | own))
            return run

        return add

    def step_test(self, name: str, **own: Any) -> Callable[[Run], Run]:
        """For a function that takes a batch as `StepInputs`."""
        add = self.test(name, **{"takes": InputBatch, "cases": _ONE_GROUP} | own)
        return lambda run: add(lambda batch, rig: run(StepInputs(batch), rig))
