"""The client's end of a server: call a function in some worker, and get a future."""

import itertools
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeout
from contextlib import AbstractContextManager, suppress
from multiprocessing import Pipe
from typing import Any, Concatenate, ParamSpec, TypeVar

from pagedcheck.adapters.trees.loader import require_extra
from pagedcheck.adapters.trees.processes import python_command, repeatable_environment
from pagedcheck.execution.server import Reply, Task, describe_exit
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

START_SECONDS = 600


def default_jobs() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Pool(AbstractContextManager["Pool"]):
    """Starts at once and loads in the background, so that two trees can load side by side."""

    _SERVER = "pagedcheck.execution.server"
    """A module whose `main` reads `_request()`, replies with its jobs, and then answers tasks."""
    _ENVIRONMENT: dict[str, str] = {}

    def __init__(self, target: Target, jobs: int = 1) -> None:
        self.target = target
        self.jobs = jobs
        self.failure: CouldNotCheck | None = None
        """Set once the server is gone."""
        request = self._request()
        self._connection, theirs = Pipe()
        self._process = subprocess.Popen(
            python_command(self._SERVER, str(theirs.fileno())),
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            # Not a file: on a full disk a scheduler's print would fail, and be taken for a crash.
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=repeatable_environment() | self._ENVIRONMENT,
            # Ctrl-C is for the client, which then decides what to save.
            start_new_session=True,
        )
        theirs.close()
        self._started: Future[int] = Future()
        self._futures: dict[int, Future[Any]] = {0: self._started}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._last_output = b""
        self._listener = threading.Thread(target=self._read_output, daemon=True)
        self._listener.start()
        self._reader = threading.Thread(target=self._read_replies, daemon=True)
        self._reader.start()
        with suppress(OSError):  # If the server is gone, the reader says so.
            self._connection.send(request)

    def _request(self) -> object:
        if self.target.tree is not None:
            require_extra()
        return self.target, self.jobs

    def submit(
        self, function: Callable[Concatenate[R, P], T], *arguments: P.args, **_: P.kwargs
    ) -> "Future[T]":
        return self.call(f"{function.__module__}:{function.__qualname__}", arguments)

    def call(self, function: str, arguments: tuple[Any, ...]) -> "Future[Any]":
        """`submit`, by name. Only the worker then has to import the function."""
        self.wait_until_loaded()
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # A task that has been sent can't be cancelled.
        with self._lock, suppress(OSError):  # If the server is gone, the reader says so.
            if self.failure is not None:
                raise self.failure
            self._futures[number := next(self._numbers)] = future
            self._connection.send(Task(number, function, arguments))
        return future

    def wait_until_loaded(self) -> None:
        try:
            self._started.result(START_SECONDS)
        except FutureTimeout:
            raise CouldNotCheck(f"Importing {self.target.title} does not end.") from None

    def _read_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self._last_output = (self._last_output + chunk)[-4096:]

    def _read_replies(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                reply: Reply = self._connection.recv()
                future = self._futures.pop(reply.number)
                if reply.error is None:
                    future.set_result(reply.value)
                else:
                    future.set_exception(reply.error)
        self._listener.join(1)  # Workers that outlive the server keep its output open.
        last_words = self._last_output.decode(errors="replace").strip().rpartition("\n")[2]
        code = self._process.poll()
        how = "" if code is None else f" ({describe_exit(code)})"
        with self._lock:
            self.failure = CouldNotCheck(
                f"The process that runs {self.target.title} ended unexpectedly{how}."
                f" {last_words[:300]}".strip()
            )
            for future in self._futures.values():
                future.set_exception(self.failure)

    def close(self) -> None:
        # The group is the server's own session: the server, its workers and their children.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._reader.join()
        self._connection.close()

    def __exit__(self, *_: object) -> None:
        self.close()
