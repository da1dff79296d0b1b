"""Stops the watchdog's timers for our own slow work in an episode, such as compiling a kernel."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
paused: list[None] = []
"""Not empty during such work, which has the real clock and real threads."""


@contextmanager
def timers_paused() -> Iterator[None]:
    """The time in this block does not count against the code under test."""
    left = [signal.setitimer(timer, 0) for timer in _TIMERS]
    paused.append(None)
    try:
        yield
    finally:
        paused.pop()
        for timer, (delay, interval) in zip(_TIMERS, left, strict=True):
            signal.setitimer(timer, delay, interval)
