"""Turns a scheduler that loops for ever into an exception."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pagedcheck.spec.protocols.engine import Hang

PATIENCE_SECONDS = 1.0
"""CPU time, so that a loaded machine raises no alarm. A step takes under a millisecond."""
BLOCKED_SECONDS = 30
"""A call that sleeps, or spins outside Python, escapes the watchdog. An alarm ends its process."""


@contextmanager
def watchdog(heartbeat: Callable[[], object], period: float) -> Iterator[None]:
    """Raise `Hang` if `heartbeat` gives the same value for two whole periods."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Signals reach only the main thread.
        return
    beats: list[object] = []

    def look(*_: object) -> None:
        beats[:] = [*beats[-2:], heartbeat()]
        if beats == [beats[-1]] * 3:
            raise Hang
        if len(set(beats[-2:])) == 2 and (left := signal.alarm(0)):  # It is long, and not blocked.
            signal.alarm(max(left, BLOCKED_SECONDS))

    previous = signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, period, period)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
