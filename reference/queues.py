"""Who runs and who waits, and how a request loses its place and its blocks."""

from collections import deque

from pagedcheck.reference.manager import BlockManager
from pagedcheck.reference.request import Request, RequestStatus
from pagedcheck.spec.layout import Layout


class Queues:
    def __init__(self, layout: Layout, blocks: BlockManager) -> None:
        self.layout, self.blocks = layout, blocks
        self.waiting: list[Request] = []
        self.running: list[Request] = []
        self.preempted: set[str] = set()
        """Those whose rows the next step tells the worker to drop."""
        self.fences: deque[list[list[int]]] = deque()
        """For each step in flight that touches memory, what to release when it is retired."""

    def in_order(self) -> list[Request]:
        """The waiting. Those that hold blocks must never be behind one that can't get any."""
        by_rank = self.layout.node.priority
        queue = sorted(self.waiting, key=lambda each: each.rank) if by_rank else self.waiting
        return sorted(queue, key=lambda each: not each.tables)

    def remove(self, request: Request) -> None:
        (self.running if request.status is RequestStatus.RUNNING else self.waiting).remove(request)

    def move(self, request: Request, status: RequestStatus) -> None:
        """To the back of the queue that has requests of this status."""
        self.remove(request)
        request.status = status
        (self.running if status is RequestStatus.RUNNING else self.waiting).append(request)

    def preempt(self, request: Request, drop_output: bool = True) -> None:
        """It starts over, ahead of all that wait. No worker may be filling its blocks."""
        self.remove(request)
        self.waiting.insert(0, request)
        request.status = RequestStatus.WAITING
        request.disown_steps(drop_output)
        self.free(request)
        request.computed, request.prefilling, request.was_preempted = 0, False, True
        if request.has_row:
            self.preempted.add(request.name)
            request.has_row = False

    def free(self, request: Request) -> None:
        tables = self.blocks.detach(request)
        if self.must_defer_free(request):
            self.fences[-1] += reversed(tables)
        else:
            for blocks in tables:
                self.blocks.pool.release(blocks)

    def must_defer_free(self, request: Request) -> bool:
        return self.loads_race_steps and request.in_flight > 0

    @property
    def loads_race_steps(self) -> bool:
        """Steps run in order, but a load into a reused block does not wait for them."""
        connector, role = self.layout.config.connector, self.layout.role
        may_load = connector is not None and (role != "kv_producer" or connector.loads_as_producer)
        return may_load and self.layout.node.steps_in_flight > 1
