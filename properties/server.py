"""The process that imports one target, once, and forks a worker for each job.

The code under test may kill a worker. Its task then runs again in a fresh one, with a process for
each episode, which turns the death into an ordinary violation.
"""

import gc
import os
import signal
import sys
import traceback
from collections import deque
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Protocol

from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck, UsageError


class Served(Protocol):
    """What workers call the methods of: a `Runner`, or a `KernelRunner`."""

    disposable: bool
    isolated: bool


def _load(target: Target) -> Served:
    if target.kernels:
        from pagedcheck.properties.kernel_runner import KernelRunner

        return KernelRunner(target)
    return Runner(target)


class Task(NamedTuple):
    number: int
    method: str
    arguments: tuple[Any, ...]
    isolated: bool = False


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
    def __init__(self, runner: Served, inherited: list[Connection]) -> None:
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

    def stop(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self.connection.close()


def _work(runner: Served, connection: Connection) -> None:
    runner.disposable = True
    while True:
        task: Task = connection.recv()
        runner.isolated |= task.isolated
        try:
            reply = Reply(task.number, getattr(runner, task.method)(*task.arguments))
        except Exception as error:
            reply = Reply(task.number, error=_portable(error))
        connection.send(reply)


def _serve(client: Connection, runner: Served, workers: list[_Worker]) -> None:
    queue: deque[Task] = deque()
    while True:
        ready = wait([client, *(worker.connection for worker in workers)])
        if client in ready:
            queue.append(client.recv())
        for position, worker in enumerate(workers):
            if worker.connection in ready:
                try:
                    client.send_bytes(worker.connection.recv_bytes())
                    worker.task = None
                except (EOFError, ConnectionResetError):
                    workers.pop(position).stop()
                    others = [client, *(other.connection for other in workers)]
                    workers.insert(position, _Worker(runner, others))
                    if worker.task is not None and worker.task.isolated:
                        error = CouldNotCheck("A worker was killed twice. Is memory short?")
                        client.send(Reply(worker.task.number, error=error))
                    elif worker.task is not None:
                        queue.appendleft(worker.task._replace(isolated=True))
        for worker in workers:
            if queue and worker.task is None:
                worker.task = queue.popleft()
                worker.connection.send(worker.task)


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
    gc.enable()
    workers: list[_Worker] = []
    try:
        for _ in range(jobs):
            workers.append(_Worker(runner, [client, *(worker.connection for worker in workers)]))
        client.send(Reply(0))
        _serve(client, runner, workers)
    except (EOFError, ConnectionError):
        pass  # The client is done, or gone.
    finally:
        for worker in workers:
            worker.stop()
    os._exit(0)  # Tearing torch down takes seconds.
