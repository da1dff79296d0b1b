"""Threads that run only when they are told to, and the clock that they sleep by.

Each is a greenlet, and runs until it blocks. The standard library builds its queues, events,
conditions and futures on locks, so a lock that blocks a greenlet makes all of them do so.
"""

import asyncio
import math
import queue
import threading
import time
from _thread import get_ident
from collections import deque
from collections.abc import Callable
from concurrent.futures import thread as thread_pools
from contextlib import suppress
from functools import cache, wraps
from typing import Any, Protocol

from pagedcheck.spec import timers
from pagedcheck.spec.protocols.engine import Hang

START = 1000.0
FOR_EVER = 3600.0
"""Seconds. The main thread has hung once it has waited so long with no limit of its own."""


class Killed(BaseException):
    """Its process has ended."""


class Deadlock(Hang):
    """The main thread waits for what nothing will do."""


class Owner(Protocol):
    """What the threads need of the machine."""

    def context(self) -> Any:
        """What a thread keeps while another runs."""

    def restore(self, context: Any) -> None: ...

    def woken(self, thread: "Thread") -> None: ...

    def land_something(self) -> bool:
        """The main thread is blocked, and no other can run."""


class Thread:
    def __init__(self, name: str, run: Callable[[], object] | None, context: Any) -> None:
        import greenlet  # An exported test may run where there is none, and seldom needs it.

        self.name, self.context = name, context
        self.greenlet = greenlet.getcurrent() if run is None else greenlet.greenlet(run)
        self.deadline = math.inf
        self.loop: Any = None
        self.ended = Signal()


class Threads:
    def __init__(self, owner: Owner) -> None:
        self.owner, self.now = owner, START
        self.main = self.current = Thread("main", None, None)
        self.live: list[Thread] = []
        self.runnable: dict[Thread, None] = {}
        self.is_closing = False
        self.on_close: list[Callable[[], None]] = []

    def spawn(self, name: str, run: Callable[[], object], context: Any) -> Thread:
        self.live.append(thread := Thread(name, run, context))
        self.wake(thread)
        return thread

    def wake(self, thread: Thread) -> None:
        if thread is not self.main and thread not in self.runnable and thread in self.live:
            self.runnable[thread] = None
            self.owner.woken(thread)

    def run(self, thread: Thread, kill: bool = False) -> None:
        """From the main thread, until the other one blocks or ends."""
        self.runnable.pop(thread, None)
        context, loop = self.owner.context(), asyncio._get_running_loop()
        self.current, thread.greenlet.parent = thread, self.main.greenlet
        self.owner.restore(thread.context)
        asyncio._set_running_loop(thread.loop)
        try:
            thread.greenlet.throw(Killed) if kill else thread.greenlet.switch()
        finally:
            thread.context, thread.loop = self.owner.context(), asyncio._get_running_loop()
            self.current = self.main
            self.owner.restore(context)
            asyncio._set_running_loop(loop)
            if thread.greenlet.dead:
                self.live.remove(thread)
                self.runnable.pop(thread, None)
                thread.ended.notify()

    def run_all(self) -> None:
        while self.runnable:
            self.run(next(iter(self.runnable)))

    def advance(self, seconds: float) -> None:
        """A thread that polls gets one turn, however many of its periods have passed."""
        self.now += seconds
        for thread in [each for each in self.live if each.deadline <= self.now]:
            self.run(thread)

    def kill(self, threads: list[Thread]) -> None:
        self.is_closing = True
        try:
            for thread in threads:
                with suppress(Killed):
                    self.run(thread, kill=True)
        finally:
            self.is_closing = False

    def close(self) -> None:
        """Once all have been killed."""
        while self.on_close:
            self.on_close.pop()()
        # The standard library lists the threads of every executor until they are joined.
        listed: Any = thread_pools._threads_queues
        for thread in [each for each in listed if hasattr(each, "faked")]:
            del listed[thread]

    def block(self, until: Callable[[], object], timeout: float | None) -> bool:
        thread = self.current
        deadline = math.inf if timeout is None else self.now + timeout
        if thread is self.main:
            return self._block_main(until, deadline)
        while not until() and self.now < deadline:
            if self.is_closing:
                raise Killed
            thread.deadline = deadline
            self.main.greenlet.switch()
            thread.deadline = math.inf
        return bool(until())

    def _block_main(self, until: Callable[[], object], deadline: float) -> bool:
        step = 0.001
        while not until() and self.now < deadline:
            if self.runnable:
                self.run(next(iter(self.runnable)))
            elif not self.owner.land_something():
                if step > FOR_EVER:
                    raise Deadlock
                self.advance(min(step, max(deadline - self.now, 1e-6)))
                step *= 2
        return bool(until())


active: list[tuple[int, Threads]] = []
"""While an episode runs, with the real thread that it runs in."""


def running() -> Threads | None:
    if active and not timers.paused and active[-1][0] == get_ident():
        return active[-1][1]
    return None


def _this_thread() -> Thread | None:
    return threads.current if (threads := running()) else None


class Signal:
    """Whoever changes what another thread may be waiting for calls `notify`."""

    def __init__(self) -> None:
        self.waiters: deque[Callable[[], object]] = deque()

    def wait(self, until: Callable[[], object], timeout: float | None = None) -> bool:
        if until() or timeout == 0 or (threads := running()) is None:
            return bool(until())
        thread = threads.current
        self.waiters.append(wake := lambda: threads.wake(thread))
        try:
            return threads.block(until, timeout)
        finally:
            self.waiters.remove(wake)

    def notify(self) -> None:
        for wake in tuple(self.waiters):
            wake()


class Lock:
    def __init__(self) -> None:
        self._at_fork_reinit()

    def _at_fork_reinit(self) -> None:
        self.holder: object = None
        self.count = 0
        self.released: Signal | None = None

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self.count:
            self.released = self.released or Signal()
            limit = 0 if not blocking else None if timeout < 0 else timeout
            if not self.released.wait(lambda: not self.count, limit):
                return False
        self.holder, self.count = _this_thread(), 1
        return True

    def release(self, *_: object) -> None:
        if not self.count:
            raise RuntimeError("release unlocked lock")
        self.count -= 1
        if self.released and not self.count:
            self.released.notify()

    def locked(self) -> bool:
        return self.count > 0

    def __enter__(self) -> bool:
        return self.acquire()

    __exit__ = release


class RLock(Lock):
    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._is_owned():
            self.count += 1
            return True
        return super().acquire(blocking, timeout)

    # `threading.Condition` asks for these three.

    def _is_owned(self) -> bool:
        return self.count > 0 and self.holder is _this_thread()

    def _release_save(self) -> int:
        count, self.count = self.count, 1
        self.release()
        return count

    def _acquire_restore(self, count: int) -> None:
        self.acquire()
        self.count = count


def replace(owner: Any, name: str, fake: Callable[..., Any]) -> None:
    """For good. Outside an episode, and in any other real thread, the real one is called."""
    real = getattr(owner, name)

    @wraps(real, updated=())
    def either(*arguments: Any, **options: Any) -> Any:
        return (fake if running() else real)(*arguments, **options)

    setattr(owner, name, either)


def now() -> float:
    """Without a machine the clock stands still, so that leases never end and runs repeat."""
    return threads.now if (threads := running()) else START


class Clock:
    """In the place of the module `time`."""

    time = monotonic = perf_counter = staticmethod(now)

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)


def _sleep(seconds: float) -> None:
    Signal().wait(lambda: False, max(seconds, 1e-6))


@cache
def install(start: Callable[[threading.Thread], Thread]) -> None:
    for name in ("time", "monotonic", "perf_counter"):
        replace(time, name, now)
        replace(time, f"{name}_ns", lambda: int(now() * 1e9))
    replace(time, "sleep", _sleep)
    replace(threading, "_time", now)
    replace(queue, "time", now)
    for name, kind in (("Lock", Lock), ("_allocate_lock", Lock), ("RLock", RLock)):
        replace(threading, name, kind)
    vars(queue)["SimpleQueue"] = _SimpleQueue
    replace(threading.Thread, "start", lambda self: setattr(self, "faked", start(self)))
    join, is_alive = threading.Thread.join, threading.Thread.is_alive

    def join_either(self: Any, timeout: float | None = None) -> None:
        if not hasattr(self, "faked"):
            return join(self, timeout)
        self.faked.ended.wait(lambda: self.faked.greenlet.dead, timeout)
        return None

    def is_either_alive(self: Any) -> bool:
        return not self.faked.greenlet.dead if hasattr(self, "faked") else is_alive(self)

    threading.Thread.join, threading.Thread.is_alive = join_either, is_either_alive  # type: ignore[method-assign]


class _SimpleQueue(queue.SimpleQueue):  # type: ignore[type-arg]
    """The one written in C would block the whole process."""

    def __new__(cls) -> Any:
        return vars(queue)["_PySimpleQueue"]() if running() else super().__new__(cls)
