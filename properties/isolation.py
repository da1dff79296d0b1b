"""Plays an episode in a process of its own, so that a death or a block becomes a violation."""

import os
import pickle
import signal
from collections.abc import Callable
from typing import TypeVar

from pagedcheck.spec.finding import Violation
from pagedcheck.spec.invariants.progress import CallReturns, ProcessSurvives

T = TypeVar("T")

HANG, DEATH = CallReturns.name, ProcessSurvives.name
_GPU_FAULT = 217
"""An exit status that no convention gives a meaning, so that no scheduler ends with it."""
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def in_child(work: Callable[[], T]) -> T | Violation:
    data, code = _fork(work)
    if not data and -code in _FROM_OUTSIDE:
        # The OOM killer or an operator will not strike the same episode again.
        data, code = _fork(work)
    if data:
        value: T
        value, error = pickle.loads(data)
        if error is not None:
            raise error
        return value
    if code == -signal.SIGALRM:
        return CallReturns.blocked
    if code == _GPU_FAULT:
        return ProcessSurvives.gpu_fault
    how = f"signal {signal.Signals(-code).name}" if code < 0 else "an exit"
    return ProcessSurvives.ended_by(how)


def did_not_repeat(episode: str, invariant: str) -> str:
    """Only the alarm for a blocked call goes by the clock, and a starved process can miss it."""
    starved = "The machine is overloaded, or the" if invariant == HANG else "The"
    why = f"{starved} code under test is not deterministic."
    return f"{episode} broke {invariant} once and not again. {why}"


def end_if_gpu_faulted() -> None:
    """Or every later episode of this process would be blamed too."""
    from pagedcheck.kernels import gpu

    if gpu.has_faulted():
        os._exit(_GPU_FAULT)


def _fork(work: Callable[[], object]) -> tuple[bytes, int]:
    """What the child wrote, and its exit code."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            reply: tuple[object, Exception | None]
            try:
                reply = work(), None
            except Exception as error:
                reply = None, error
            with os.fdopen(writer, "wb") as pipe:
                pickle.dump(reply, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        data = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return data if code == 0 else b"", code
