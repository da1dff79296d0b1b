"""The server of a `Cluster`: a Ray driver that hands each task to a node with a free worker.

Tasks are stateless and deterministic, so those of a node that fails simply run again elsewhere.
"""

import os
import queue
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pagedcheck.execution.cluster_node import NodeActor
from pagedcheck.execution.pool import START_SECONDS
from pagedcheck.execution.server import MAX_DEATHS, Reply, Task
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck, UsageError

FREE_CPU_SECONDS = 30


@dataclass
class _Node:
    id: str
    name: str
    jobs: int
    actor: Any = None
    is_ready: bool = False
    failures: int = 0
    """Since it last finished a task."""
    running: dict[int, Task] = field(default_factory=dict)


def _join(address: str, folder: str, limit: int | None) -> list[_Node]:
    code = {"working_dir": folder}
    ray.init(address, runtime_env=code, log_to_driver=False, logging_level="ERROR")
    deadline = time.monotonic() + FREE_CPU_SECONDS
    while time.monotonic() < deadline:
        free, left, nodes = available_resources_per_node(), limit or sys.maxsize, []
        for entry in ray.nodes():
            if jobs := min(int(free.get(entry["NodeID"], {}).get("CPU", 0)), left):
                nodes.append(_Node(entry["NodeID"], entry["NodeManagerAddress"], jobs))
                left -= jobs
        if nodes:
            return nodes
        time.sleep(0.2)
    raise CouldNotCheck(f"none of its nodes had a free CPU for {FREE_CPU_SECONDS} s")


class _Dispatcher:
    """Other threads only post events. `serve` handles them one at a time."""

    def __init__(self, client: Connection, target: Target, nodes: list[_Node]) -> None:
        self.client, self.target, self.nodes = client, target, nodes
        self.events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.waiting: deque[Task] = deque()
        self.losses: Counter[int] = Counter()
        self.last_error: Exception | None = None

    def serve(self) -> None:
        threading.Thread(target=self._read_tasks, daemon=True).start()
        for node in self.nodes:
            self._start(node)
        while True:
            self.events.get()()
            while self.waiting and not self.nodes:
                self.client.send(Reply(self.waiting.popleft().number, error=self.last_error))
            for node in self.nodes:
                while self.waiting and node.is_ready and len(node.running) < node.jobs:
                    task = self.waiting.popleft()
                    node.running[task.number] = task
                    call = node.actor.run.remote(task)
                    self._when_done(call, node, partial(self._finished, task))

    def _read_tasks(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    self.events.put(partial(self.waiting.append, self.client.recv()))
        finally:
            os._exit(0)  # The client is gone. Ray ends a driver's actors with it.

    def _when_done(self, call: Any, node: _Node, handle: Callable[[_Node, Any], None]) -> None:
        actor = node.actor

        def event(future: "Future[Any]") -> None:
            if node.actor is not actor:
                return  # Its tasks were given to others when it failed.
            if (error := future.exception()) is None:
                handle(node, future.result())
            else:
                self._failed(node, str(getattr(error, "cause", None) or error))

        call.future().add_done_callback(lambda future: self.events.put(partial(event, future)))

    def _start(self, node: _Node) -> None:
        place = NodeAffinitySchedulingStrategy(node.id, soft=False)
        remote = ray.remote(num_cpus=node.jobs, scheduling_strategy=place)(NodeActor)
        actor = node.actor = remote.remote()
        self._when_done(actor.start.remote(self.target, node.jobs), node, self._started)

        def give_up() -> None:  # Another job may have taken the CPUs, and Ray would wait for ever.
            if node.actor is actor and not node.is_ready:
                self._drop(node, CouldNotCheck(f"It was not ready in {START_SECONDS} s."))

        timer = threading.Timer(START_SECONDS, self.events.put, [give_up])
        timer.daemon = True
        timer.start()

    def _started(self, node: _Node, error: UsageError | CouldNotCheck | None) -> None:
        if error is None:
            node.is_ready = True
        else:
            self._drop(node, error)

    def _finished(self, task: Task, node: _Node, reply: bytes) -> None:
        del node.running[task.number]
        node.failures = 0
        self.client.send_bytes(reply)

    def _failed(self, node: _Node, reason: str) -> None:
        reason = " ".join(reason.split())[:400]
        for task in reversed(node.running.values()):
            self.losses[task.number] += 1
            if self.losses[task.number] < MAX_DEATHS:
                self.waiting.appendleft(task)
            else:
                error = CouldNotCheck(f"A task was lost with its node {MAX_DEATHS} times: {reason}")
                self.client.send(Reply(task.number, error=error))
        node.running.clear()
        node.failures += 1
        if node.failures < MAX_DEATHS:
            self._stop(node)
            self._start(node)
        else:
            self._drop(node, CouldNotCheck(reason))

    def _stop(self, node: _Node) -> None:
        ray.kill(node.actor)
        node.actor, node.is_ready = None, False

    def _drop(self, node: _Node, error: UsageError | CouldNotCheck) -> None:
        self._stop(node)
        self.nodes.remove(node)
        self.last_error = type(error)(f"No node of the cluster can run this. {node.name}: {error}")


def main() -> None:
    client = Connection(int(sys.argv[1]))
    address, folder, target, limit = client.recv()
    try:
        nodes = _join(address, folder, limit)
    except Exception as error:
        problem = CouldNotCheck(f"Could not use the Ray cluster at {address}: {error}")
        client.send(Reply(0, error=problem))
        return
    client.send(Reply(0, sum(node.jobs for node in nodes)))
    _Dispatcher(client, target, nodes).serve()
