"""The server of a `Cluster`: a Ray driver that hands each task to a node with a free worker.

Tasks are stateless and deterministic, so those of a node that fails simply run again elsewhere.
"""

import asyncio
import os
import sys
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pagedcheck.execution.cluster_node import NodeActor
from pagedcheck.execution.pool import START_SECONDS
from pagedcheck.execution.server import MAX_DEATHS, Reply, Task
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck

FREE_CPU_SECONDS = 30


@dataclass
class _Node:
    id: str
    name: str
    jobs: int
    failures: int = 0
    """Since it last finished a task."""
    running: list[Task] = field(default_factory=list)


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
    def __init__(self, client: Connection, target: Target) -> None:
        self.client, self.target = client, target
        self.waiting: asyncio.PriorityQueue[Task] = asyncio.PriorityQueue()
        """By number, so a task that runs again goes first."""

    async def serve(self, nodes: list[_Node]) -> None:
        asyncio.get_running_loop().add_reader(self.client, self._receive)
        for dropped in asyncio.as_completed([self._use(node) for node in nodes]):
            last_error = await dropped
        while True:
            task = await self.waiting.get()
            self.client.send(Reply(task.number, error=last_error))

    def _receive(self) -> None:
        try:
            self.waiting.put_nowait(self.client.recv())
        except Exception:
            os._exit(0)  # The client is gone. Ray ends a driver's actors with it.

    async def _use(self, node: _Node) -> Exception:
        """Returns only when the node is given up, with what to say if it was the last."""
        place = NodeAffinitySchedulingStrategy(node.id, soft=False)
        remote = ray.remote(num_cpus=node.jobs, scheduling_strategy=place)(NodeActor)
        error: Exception | None = None
        while error is None:
            actor = remote.remote()
            try:
                # Another job may have taken the CPUs, and Ray would wait for ever.
                start = actor.start.remote(self.target, node.jobs)
                if (error := await asyncio.wait_for(start, START_SECONDS)) is None:
                    await self._keep_busy(node, actor)
            except asyncio.TimeoutError:
                error = CouldNotCheck(f"It was not ready in {START_SECONDS} s.")
            except Exception as failure:
                reason = " ".join(str(getattr(failure, "cause", None) or failure).split())[:400]
                self._take_back(node, reason)
                node.failures += 1
                error = CouldNotCheck(reason) if node.failures == MAX_DEATHS else None
            ray.kill(actor)
        return type(error)(f"No node of the cluster can run this. {node.name}: {error}")

    async def _keep_busy(self, node: _Node, actor: Any) -> None:
        """Ends only by raising the node's failure."""

        async def feed_one_worker() -> None:
            while True:
                task = await self.waiting.get()
                node.running.append(task)
                self.client.send_bytes(await actor.run.remote(task))
                node.running.remove(task)
                node.failures = 0

        feeders = [asyncio.create_task(feed_one_worker()) for _ in range(node.jobs)]
        try:
            await asyncio.gather(*feeders)
        finally:
            for feeder in feeders:
                feeder.cancel()

    def _take_back(self, node: _Node, reason: str) -> None:
        for task in node.running:
            if task.deaths + 1 < MAX_DEATHS:
                self.waiting.put_nowait(task._replace(deaths=task.deaths + 1))
            else:
                error = CouldNotCheck(f"A task was lost with its node {MAX_DEATHS} times: {reason}")
                self.client.send(Reply(task.number, error=error))
        node.running.clear()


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
    asyncio.run(_Dispatcher(client, target).serve(nodes))
