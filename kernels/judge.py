"""Runs one case of one kernel test under every check, and says what broke."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pagedcheck.kernels import cpu
from pagedcheck.kernels.differential import Judgement, KernelTest, Mismatch
from pagedcheck.kernels.launches import watching
from pagedcheck.kernels.regions import Region, Stray
from pagedcheck.kernels.rig import Rig
from pagedcheck.spec.finding import Violation
from pagedcheck.spec.kernel_cases import AnyCase, Sampling

CPU_SECONDS = 120
"""For one run of one case. The slowest built-in case takes a tenth of this."""


class TooSlow(BaseException):
    """Not an `Exception`, which the interpreter would wrap."""


def judge(test: KernelTest, case: AnyCase, device: str) -> Judgement:
    """Any exception means that the case could not be checked."""
    forwards = _attempt(test, case, device, lambda kernel: False)
    # Thousands of independent programs would double in cost, and their order shows in fewer.
    if device != "cpu" or isinstance(case, Sampling):
        return forwards
    backwards = _attempt(test, case, device, lambda kernel: True)
    wrong = forwards.violation or backwards.violation
    if wrong is None or (forwards.violation and backwards.violation):
        return forwards

    def order_matters(kernel: str) -> bool:
        alone = _attempt(test, case, device, kernel.__eq__)
        return (alone.violation is None) != (forwards.violation is None)

    suspects = tuple(filter(order_matters, forwards.launched)) or tuple(forwards.launched)
    names = " and ".join(kernel.rpartition(".")[2] for kernel in suspects)
    bad, good = ("forward", "reverse") if forwards.violation else ("reverse", "forward")
    message = (
        f"With the programs of {names} in {bad} order: {wrong.message} In {good} order the result"
        " is right."
    )
    violation = Violation("kernel.any-order", test.name, message, "kernel")
    return forwards._replace(violation=violation, suspects=suspects)


def kernel_name(kernel: Callable[..., Any]) -> str:
    """With its module, since vLLM has kernels of the same name."""
    return f"{kernel.__module__.removeprefix('vllm.v1.')}.{kernel.__qualname__}"


def _attempt(
    test: KernelTest, case: AnyCase, device: str, is_reversed: Callable[[str], bool]
) -> Judgement:
    rig = Rig(device)
    strays: list[tuple[str, Stray]] = []
    on_cpu = cpu.Device(
        reachable=lambda: [Region.of(*each) for each in rig.reachable.items()],
        report=lambda kernel, stray: strays.append((kernel_name(kernel), stray)),
        in_reverse=lambda kernel: is_reversed(kernel_name(kernel)),
    )
    mismatch = None
    torch.manual_seed(case.seed)
    # This fills `torch.empty` with NaN or the largest integer, so that reading it fails alike.
    # The public function would also import the compiler, which takes seconds.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        with watching(rig.launches.append), cpu.using(on_cpu), _time_limit():
            test.run(case, rig)
    except Mismatch as error:
        mismatch = error
    except Exception:
        if not strays:  # Otherwise it is an echo of the lanes that were masked out.
            raise
    launched = list(dict.fromkeys(kernel_name(launch.function) for launch in rig.launches))
    interpreted = {kernel_name(kernel): lack for kernel, lack in on_cpu.interpreted.items()}
    if strays:
        kernel, stray = strays[0]
        return Judgement(launched, interpreted, _out_of_bounds(test, kernel, stray), (kernel,))
    if mismatch is None:
        return Judgement(launched, interpreted)
    signature = f"{test.name}: {mismatch.what}"
    violation = Violation(mismatch.invariant, signature, str(mismatch), "kernel")
    return Judgement(launched, interpreted, violation, tuple(launched))


def _out_of_bounds(test: KernelTest, kernel: str, stray: Stray) -> Violation:
    side = "before" if stray.element < 0 else "past"
    message = f"{kernel.rpartition('.')[2]} {stray}."
    signature = f"{test.name}: {stray.access} {side} a tensor"
    return Violation("kernel.in-bounds", signature, message, "kernel")


@contextmanager
def _time_limit() -> Iterator[None]:
    """CPU time, so that a busy machine changes no verdict."""

    def expire(*_: object) -> None:
        raise TooSlow

    previous = signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    except TooSlow:
        raise TimeoutError(f"one case ran for {CPU_SECONDS} s and did not end") from None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
