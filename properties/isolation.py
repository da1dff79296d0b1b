"""Plays an episode in a process of its own, so that a death or a block becomes a violation."""

import faulthandler
import os
import pickle
import re
import signal
from collections.abc import Callable, Sequence
from traceback import FrameSummary, extract_tb
from typing import TypeVar

from pagedcheck.adapters.crashes import blame
from pagedcheck.simulator.hooks import blame_user_hook
from pagedcheck.spec.finding import Violation
from pagedcheck.spec.invariants.progress import CallReturns, ProcessSurvives

T = TypeVar("T")

HANG, DEATH = CallReturns.name, ProcessSurvives.name
_GPU_FAULT = 217
"""An exit status that no convention gives a meaning, so that no scheduler ends with it."""
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def in_child(work: Callable[[], T]) -> T | Violation:
    data, code = _fork(work)
    if -code in _FROM_OUTSIDE:
        # The OOM killer or an operator will not strike the same episode again.
        data, code = _fork(work)
    if code or not data:
        return _violation(code, _frames_in(data))
    value: T
    value, error, frames = pickle.loads(data)
    if error is not None:
        raise error
    return _violation(0, frames) if frames else value


def _violation(code: int, frames: Sequence[FrameSummary]) -> Violation:
    """`frames` are the child's last. `os._exit` and a kill leave none."""
    if code == _GPU_FAULT:
        return ProcessSurvives.gpu_fault
    if code == -signal.SIGALRM:
        blame_user_hook(frames, "does not return")
        return CallReturns.blocked(*blame(frames))
    how = f"signal {signal.Signals(-code).name}" if code < 0 else "an exit"
    blame_user_hook(frames, f"ends its process with {how}")
    return ProcessSurvives.ended_by(how, *blame(frames))


def _frames_in(dump: bytes) -> list[FrameSummary]:
    """Of what `faulthandler` wrote, which has the innermost first."""
    lines = re.findall(r'File "(.*)", line (\d+) in (.*)', dump.decode(errors="replace"))
    return [FrameSummary(file, int(line), name) for file, line, name in reversed(lines)]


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
    """The child's reply, or its stack if a signal ended it, and its exit code."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            faulthandler.enable(writer, all_threads=False)
            faulthandler.register(signal.SIGALRM, writer, all_threads=False, chain=True)
            reply: tuple[object, Exception | None, Sequence[FrameSummary]]
            try:
                reply = work(), None, ()
            except Exception as error:
                reply = None, error, ()
            except BaseException as exit:
                reply = None, None, extract_tb(exit.__traceback__)
            with os.fdopen(writer, "wb") as pipe:
                pickle.dump(reply, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        data = pipe.read()
    return data, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
