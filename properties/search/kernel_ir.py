"""Compiles the suite's kernels for a GPU, and proves the theorems about their IR."""

from collections.abc import Callable

from pagedcheck.proofs.kernels import CONTRACTS, compile_checks, one_for_each_body
from pagedcheck.properties.kernel_runner import KernelRunner
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.errors import CouldNotCheck


def start_ir_checks(pool: Workers) -> Callable[[], list[Checked]]:
    """Returns what waits for them."""
    launches = pool.submit(KernelRunner.signatures, False)

    def finish() -> list[Checked]:
        try:
            kernels = pool.submit(
                KernelRunner.compile, one_for_each_body(launches.result())
            ).result()
            proofs = [pool.submit(KernelRunner.theorems, each.name, kernels) for each in CONTRACTS]
            return compile_checks(kernels) + [check for each in proofs for check in each.result()]
        except CouldNotCheck as error:
            return [Checked("kernel IR", "not-checked", str(error))]

    return finish
