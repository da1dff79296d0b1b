"""The process that imports one target, once, and forks a worker for each job.

A worker may die, through the code under test or from outside. Its task then runs again in a fresh
one, with a process for each episode. A death that repeats there is an ordinary violation, and one
that does not leaves no mark.
"""

import gc
import os
import signal
import sys
import traceback
from collections import deque
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck, UsageError

if TYPE_CHECKING:
    from pagedcheck.properties.kernel_runner import KernelRunner

MAX_DEATHS = 3
"""Of the workers that took one task."""


def _load(target: Target) -> "Runner | KernelRunner":
    if target.kernels:
        from pagedcheck.properties.kernel_runner import KernelRunner

        return KernelRunner(target)
    return Runner(target)


class Task(NamedTuple):
    number: int
    function: str
    """As `module:name`."""
    arguments: tuple[Any, ...]
    deaths: int = 0


class Reply(NamedTuple):
    number: int
    value: Any = None
    error: Exception | None = None


def _portable(error: Exception) -> Exception:
    """Other exceptions may be of classes that the client can't import."""
    if isinstance(error, UsageError | CouldNotCheck):
        return type(error)(str(error))
    details = "".join(traceback.format_exception(error)[-4:])
    return CouldNotCheck(f"An unexpected error stopped the check:\n{details}")


class _Worker:
    def __init__(self, runner: "Runner | KernelRunner", inherited: list[Connection]) -> None:
        self.connection, theirs = Pipe()
        self.task: Task | None = None
        self.pid = os.fork()
        if self.pid == 0:
            try:
                for connection in (self.connection, *inherited):
                    connection.close()
                _work(runner, theirs)
            finally:
                os._exit(0)
        theirs.close()

    def start(self, task: Task) -> None:
        self.task = task
        with suppress(ConnectionError):  # It has just died, which the next round sees.
            self.connection.send(task)

    def stop(self) -> int:
        """Returns its exit code."""
        os.kill(self.pid, signal.SIGKILL)
        self.connection.close()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "it was killed, perhaps because memory is short"
    return f"{signal.strsignal(-code)}, signal {-code}" if code < 0 else f"exit status {code}"


def _work(runner: "Runner | KernelRunner", connection: Connection) -> None:
    runner.disposable = True
    while True:
        task: Task = connection.recv()
        runner.isolated = task.deaths > 0
        try:
            first = runner.kernels if ":KernelRunner." in task.function else runner
            reply = Reply(task.number, resolve_name(task.function)(first, *task.arguments))
        except Exception as error:
            reply = Reply(task.number, error=_portable(error))
        connection.send(reply)


def _serve(client: Connection, runner: "Runner | KernelRunner", workers: list[_Worker]) -> None:
    queue: deque[Task] = deque()
    while True:
        ready = wait([client, *(worker.connection for worker in workers)])
        if client in ready:
            queue.append(client.recv())
        for position, worker in enumerate(workers):
            if worker.connection not in ready:
                continue
            task, worker.task = worker.task, None
            try:
                reply = worker.connection.recv_bytes()
            except (EOFError, OSError):  # An OSError if it died halfway through a reply.
                how = describe_exit(workers.pop(position).stop())
                others = [client, *(other.connection for other in workers)]
                workers.insert(position, _Worker(runner, others))
                if task is not None and task.deaths + 1 < MAX_DEATHS:
                    # The new one: a worker that has used CUDA can't fork.
                    workers[position].start(task._replace(deaths=task.deaths + 1))
                elif task is not None:
                    error = CouldNotCheck(f"A worker died {MAX_DEATHS} times on one task ({how}).")
                    client.send(Reply(task.number, error=error))
            else:
                client.send_bytes(reply)
        for worker in workers:
            if queue and worker.task is None:
                worker.start(queue.popleft())


def main() -> None:
    client = Connection(int(sys.argv[1]))
    target, jobs = client.recv()
    gc.disable()  # The import makes a million objects, and none of them is garbage.
    try:
        runner = _load(target)
    except Exception as error:
        client.send(Reply(0, error=_portable(error)))
        return
    gc.freeze()
    gc.set_threshold(20_000)  # An episode's objects then mostly die before a collection sees them.
    gc.enable()
    workers: list[_Worker] = []
    try:
        for _ in range(jobs):
            workers.append(_Worker(runner, [client, *(worker.connection for worker in workers)]))
        client.send(Reply(0, jobs))
        _serve(client, runner, workers)
    except (EOFError, ConnectionError):
        pass  # The client is done, or gone.
    finally:
        for worker in workers:
            worker.stop()
    os._exit(0)  # Tearing torch down takes seconds.
