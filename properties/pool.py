"""The client's end of a server: call a runner's method in some worker, and get a future."""

import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeout
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, Concatenate, ParamSpec, TypeVar

from pagedcheck.adapters.loader import require_extra
from pagedcheck.properties.server import Reply, Served, Task
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound=Served)

START_SECONDS = 600
# `-c` puts the working directory on the path, where any folder could shadow a package.
_BOOT = (
    "import sys; sys.path[:] = filter(None, sys.path);"
    " from pagedcheck.properties.server import main; main()"
)


def default_jobs() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Pool:
    """Starts at once and loads in the background, so that two trees can load side by side."""

    def __init__(self, target: Target, jobs: int = 1) -> None:
        if target.tree is not None:
            require_extra()
        self.target = target
        self.jobs = jobs
        self._kernels: Pool | None = self if target.kernels else None
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            # The scheduler iterates over sets of request ids.
            env={**os.environ, "PYTHONHASHSEED": "0"},
            # Ctrl-C is for the client, which then decides what to save.
            start_new_session=True,
        )
        theirs.close()
        self._started: Future[None] = Future()
        self._futures: dict[int, Future[Any]] = {0: self._started}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._failure: CouldNotCheck | None = None
        self._connection.send((target, jobs))
        self._reader = threading.Thread(target=self._read_replies, daemon=True)
        self._reader.start()

    def kernels(self) -> "Pool":
        """A server for the same tree's kernels. It starts on first use, and ends with this one."""
        if self._kernels is None:
            target = Target(self.target.tree, kernels=True, device=self.target.device)
            self._kernels = Pool(target, self.jobs)
        return self._kernels

    def submit(
        self, method: Callable[Concatenate[R, P], T], *arguments: P.args, **_: P.kwargs
    ) -> "Future[T]":
        try:
            self._started.result(START_SECONDS)
        except FutureTimeout:
            raise CouldNotCheck(f"Importing {self.target.title} does not end.") from None
        future: Future[T] = Future()
        with self._lock, suppress(OSError):  # If the server is gone, the reader says so.
            if self._failure is not None:
                raise self._failure
            self._futures[number := next(self._numbers)] = future
            self._connection.send(Task(number, method.__name__, arguments))
        return future

    def _read_replies(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                reply: Reply = self._connection.recv()
                future = self._futures.pop(reply.number)
                if reply.error is None:
                    future.set_result(reply.value)
                else:
                    future.set_exception(reply.error)
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        with self._lock:
            self._failure = CouldNotCheck(
                f"The process that runs {self.target.title} ended unexpectedly. {last_words[:300]}"
            )
            for future in self._futures.values():
                future.set_exception(self._failure)

    def close(self) -> None:
        if self._kernels is not None and self._kernels is not self:
            self._kernels.close()
        # The group is the server's own session: the server, its workers and their children.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._reader.join()
        self._connection.close()
        self._log.close()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
