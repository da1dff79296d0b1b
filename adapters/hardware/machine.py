"""The machines of one episode: their processes, what is in flight between them, and its faults."""

import logging
import shutil
import socket
import sys
import tempfile
import threading
from _thread import get_ident
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar

from pagedcheck.adapters.crashes import under_test
from pagedcheck.adapters.engine.device.streams import Stream, queue
from pagedcheck.adapters.hardware import threads
from pagedcheck.adapters.hardware.late_writes import LateWrites
from pagedcheck.adapters.hardware.threads import Thread, Threads
from pagedcheck.spec.config import Config, NodeName
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.observations.log import EpisodeLog
from pagedcheck.spec.protocols.network import Network
from pagedcheck.spec.protocols.worker import Pending
from pagedcheck.spec.scenario import FaultKind

T = TypeVar("T")
Kind = Literal["thread", "message", "device copy", "network copy"]
HOSTS: dict[NodeName, str] = {"main": "127.0.0.2", "prefill": "127.0.0.3"}
"""Names only. Nothing is bound to them."""
TICK_SECONDS = 0.002
_UNSET = object()


class Process:
    """All processes share ours, so each has its own values for some of vLLM's module globals."""

    def __init__(self, node: NodeName, own: list[tuple[Any, str, Any]]) -> None:
        self.node, self.host, self.is_alive = node, HOSTS[node], True
        self.own: list[Any] = [[vars(module), name, value] for module, name, value in own]
        self.stream = Stream(compute_of=self)
        self.at_shutdown: list[Callable[[], object]] = []
        self.at_exit: list[Callable[[], object]] = []

    def swap(self) -> None:
        """Into the modules, or back out of them."""
        for each in self.own:
            namespace, name, value = each
            each[2] = namespace.pop(name, _UNSET)
            if value is not _UNSET:
                namespace[name] = value


class Machine:
    def __init__(self, config: Config, network: Network, log: EpisodeLog) -> None:
        _install()
        self.network, self.log = network, log
        self.config = config
        assert config.connector is not None
        self.is_slow = config.connector.slow_threads
        self.has_eager_copies = config.connector.eager_copies
        self.threads = Threads(self)
        self.late_writes = LateWrites(config.device_lags)
        self.process: Process | None = None
        self.processes: list[Process] = []
        self.engines: dict[NodeName, Process] = {}
        """The process of each node's scheduler."""
        self.in_flight: dict[Pending, tuple[Kind, Process]] = {}
        self.turns: set[Thread] = set()
        """The threads that have a turn in flight."""
        self.faults: Counter[FaultKind] = Counter()
        self.on_store_fault: list[Callable[[], None]] = [self._lose_files]
        self.connections: list[Callable[[], bool]] = []
        """Each breaks its connection between the nodes, and says whether that was still open."""
        self.restarts = 0
        self.shared: dict[object, Any] = {}
        self.error: BaseException | None = None
        """What ended a thread. The main thread raises it once it is out of vLLM's code."""
        self.on_close = ExitStack()
        self.after_landing: list[Callable[[str], object]] = []
        """Each is given the label of what has landed."""

    def state(self, make: Callable[[], T]) -> T:
        """What a fake keeps for the episode, such as the addresses that are bound."""
        if make not in self.shared:
            self.shared[make] = make()
        found: T = self.shared[make]
        return found

    @cached_property
    def folder(self) -> Path:
        """Stands for a disk and for shared memory, and starts empty."""
        path = tempfile.mkdtemp(prefix="pagedcheck-", dir="/dev/shm")
        self.on_close.callback(shutil.rmtree, path, ignore_errors=True)
        return Path(path)

    # Processes and threads

    def start_process(self, node: NodeName, own: list[tuple[Any, str, Any]]) -> Process:
        self.processes.append(process := Process(node, own))
        return process

    def context(self) -> tuple[Process | None, Stream]:
        return self.process, queue.current

    def restore(self, context: tuple[Process | None, Stream]) -> None:
        process, stream = context
        if process is not self.process:
            for each in filter(None, (self.process, process)):
                each.swap()
            self.process = process
        queue.select(stream)

    def select(self, node: NodeName) -> None:
        if (process := self.engines.get(node)) is not None and process is not self.process:
            self.restore((process, process.stream))

    @contextmanager
    def inside(self, process: Process) -> Iterator[None]:
        outer = self.context()
        self.restore((process, process.stream))
        try:
            yield
        finally:
            self.restore(outer)

    def spawn(self, name: str, run: Callable[[], object], process: Process) -> Thread:
        def guarded() -> None:
            try:
                under_test(name, run)
            except Exception as error:
                self.error = self.error or (None if self.threads.is_closing else error)

        return self.threads.spawn(name, guarded, (process, process.stream))

    def woken(self, thread: Thread) -> None:
        def turn() -> None:
            self.turns.remove(thread)
            if thread in self.threads.runnable:
                self.threads.run(thread)

        if self.is_slow and thread not in self.turns and thread.context[0].is_alive:
            self.turns.add(thread)
            self.send("thread", f"{thread.name} runs", turn, process=thread.context[0])

    # What is in flight

    def send(
        self,
        kind: Kind,
        label: str,
        land: Callable[[], None],
        is_ready: Callable[[], bool] = lambda: True,
        process: Process | None = None,
    ) -> Pending:
        def landing() -> None:
            del self.in_flight[pending]
            land()
            for tell in self.after_landing:
                tell(f"the {label}")

        process = process or here()
        pending = Pending(label, landing, is_ready if process.is_alive else lambda: False)
        self.in_flight[pending], self.network.in_flight[pending] = (kind, process), process.node
        return pending

    def cancel(self, pending: Pending) -> None:
        self.in_flight.pop(pending, None)
        self.network.in_flight.pop(pending, None)

    def land_something(self, *kinds: Kind) -> bool:
        for pending, (kind, _) in self.in_flight.items():
            if (not kinds or kind in kinds) and pending.is_ready():
                self.network.land(pending)
                return True
        return False

    def fails(self, kind: FaultKind) -> bool:
        """Whether the scenario has asked for the next such operation to fail."""
        if not self.faults[kind]:
            return False
        self.faults[kind] -= 1
        self.log.saw(f"{kind} fault")
        return True

    def _lose_files(self) -> None:
        files = sorted(self.folder.glob("*/**/*.bin")) if "folder" in vars(self) else []
        for path in files[len(files) // 2 :]:
            self.log.saw("store fault")
            path.unlink()

    # The simulator's side

    def is_copying(self, node: NodeName) -> bool:
        started = (kind for kind, process in self.in_flight.values() if process.node == node)
        return "network copy" in started

    def __enter__(self) -> None:
        threads.active.append((get_ident(), self.threads))

    def __exit__(self, *_: object) -> None:
        threads.active.pop()

    def tick(self) -> None:
        self.threads.advance(TICK_SECONDS)
        self.run_threads()

    def run_threads(self) -> None:
        if not self.is_slow:
            self.threads.run_all()
        if (error := self.error) is not None:
            self.error = None
            raise error

    def settle(self) -> None:
        self.late_writes.note()
        queue.wait_for()
        while self.threads.runnable or self.land_something("thread", "message", "device copy"):
            self.threads.run_all()

    def wait(self, seconds: float) -> None:
        self.threads.advance(seconds)
        self.run_threads()

    def fail(self, kind: FaultKind) -> None:
        while kind == "connection" and self.connections:
            if self.connections.pop()():
                self.log.saw("connection fault")
                return
        if kind != "store":
            self.faults[kind] += 1
            return
        for lose in self.on_store_fault:
            lose()

    def kill(self, node: NodeName) -> None:
        """Its peers hear no more of it than that their connections break."""
        self.restarts += 1
        self._end([each for each in self.processes if each.node == node and each.is_alive])

    def _end(self, processes: list[Process]) -> None:
        for process in processes:
            process.is_alive = False
        self._cancel_those_of_the_dead()
        for process in processes:
            for close in process.at_exit:
                close()
        error = self.error
        try:
            for process in processes:
                # So that it closes its files. What it tells its peers goes nowhere, so it may
                # raise, or wait for an answer in vain.
                for shut_down in process.at_shutdown:
                    with self.inside(process), suppress(Exception, threads.Deadlock):
                        under_test("shutdown", shut_down)
        finally:
            self.threads.kill([each for each in self.threads.live if not each.context[0].is_alive])
            self._cancel_those_of_the_dead()
            self.error = error

    def _cancel_those_of_the_dead(self) -> None:
        for pending in [each for each, (_, owner) in self.in_flight.items() if not owner.is_alive]:
            self.cancel(pending)

    def close(self) -> None:
        with self, self.on_close:
            self.on_close.callback(self._let_go)  # Even if a connector's shutdown hangs.
            self._end([each for each in self.processes if each.is_alive])

    def _let_go(self) -> None:
        self.restore((None, queue.current))
        self.threads.close()
        # Libraries keep threads and servers for good, and these would keep the whole episode.
        for process in self.processes:
            process.own, process.at_shutdown, process.at_exit = [], [], []


def current() -> Machine:
    running = threads.running()
    assert running is not None and isinstance(running.owner, Machine)
    return running.owner


def here() -> Process:
    process = current().process
    assert process is not None
    return process


def is_not_faked(what: str) -> None:
    """vLLM catches most errors of its libraries and goes on, so whatever breaks from here on
    proves nothing.
    """
    if threads.running() is not None:
        current().log.unread = f"the connector needs {what}, which is not faked"


class Fake:
    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_"):
            is_not_faked(f"{type(self).__name__}.{name}")
        raise AttributeError(name, name=name, obj=self)


def _start_thread(thread: threading.Thread) -> Thread:
    # Python numbers its threads across episodes, and a trace must not.
    name = thread.name.rstrip("0123456789_-").rpartition("(")[2].rstrip(")")
    return current().spawn(f"thread {name.partition('-')[0] or name}", thread.run, here())


def _no_socket(*_: object, **__: object) -> NoReturn:
    is_not_faked("a socket of its own")
    raise Unsupported("the connector opens a socket of its own")


def _note_error(_: object, text: object, *arguments: object, **__: object) -> None:
    """A connector logs what it catches, and that is all that says why a load has failed."""
    log, error = current().log, sys.exc_info()[1]
    said = str(text)
    with suppress(TypeError, ValueError):  # A bad format does not raise in real logging either.
        said = logging.LogRecord("", 0, "", 0, text, arguments, None).getMessage()
    log.first_error = log.first_error or (repr(error) if error else said)[:300]


@cache
def _install() -> None:
    threads.install(_start_thread)
    threads.replace(socket.socket, "__init__", _no_socket)
    threads.replace(logging.Logger, "error", _note_error)
