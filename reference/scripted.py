"""A block manager with no scheduler: the scenario's `allocate` events say who gets what."""

from collections.abc import Sequence
from typing import Any, Protocol

from pagedcheck.reference.caches.base import Span
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.request import Request
from pagedcheck.spec import rules
from pagedcheck.spec.protocols.engine import Engine, Leg, Output, Step, StepResult, Work
from pagedcheck.spec.protocols.transfers import Tables
from pagedcheck.spec.scenario import STOP_TOKEN, Allocate, Arrive


class Manager(Protocol):
    """The calls that a scheduler makes of its block manager."""

    def add(self, arrive: Arrive) -> None: ...

    def begin_step(self) -> None: ...

    def look_up(self, name: str) -> int:
        """The tokens that a request without blocks would hit. Its next `allocate` takes them."""

    def allocate(self, name: str, start: int, end: int) -> Tables | None:
        """Its whole tables, or None if there is no room."""

    def take_orders(self) -> tuple[Sequence[int], Sequence[tuple[int, int]]]:
        """The blocks to zero, and those to copy."""

    def append(self, name: str, tokens: Sequence[int]) -> None:
        """Its step has run, and sampled these."""

    def free(self, name: str) -> None: ...

    def reset(self) -> bool: ...


class ScriptedEngine:
    """It adds only what keeps a step legal. What a check observes is the inner engine's."""

    def __init__(self, inner: Engine, manager: Manager) -> None:
        self.inner, self.manager, self.layout = inner, manager, inner.layout
        self.arrivals: dict[str, Arrive] = {}
        self.tokens: dict[str, list[int]] = {}
        self.running: dict[str, tuple[int, list[int]]] = {}
        """Each one's computed tokens, and the lengths of its tables."""
        self.orders: dict[str, int] = {}
        self.next_step = Step([], set(), set())

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def add(self, arrive: Arrive, leg: Leg, ticket: object) -> None:
        self.arrivals[arrive.request], self.tokens[arrive.request] = arrive, list(arrive.prompt)
        self.manager.add(arrive)

    def order(self, event: Allocate) -> None:
        if event.tokens:
            self.orders[event.request] = event.tokens
        elif event.request in self.running:
            self._preempt(event.request)

    def _preempt(self, name: str) -> None:
        self.manager.free(name)
        del self.running[name]
        self.next_step.preempted = {*self.next_step.preempted, name}

    def abort(self, name: str) -> None:
        self.manager.free(name)
        self.running.pop(name, None)
        del self.arrivals[name]
        self.next_step.finished = {*self.next_step.finished, name}

    def reset_cache(self, preempt: bool, connector: bool = False) -> bool:
        for name in list(self.running) if preempt else ():
            self._preempt(name)
        return self.manager.reset()

    def has_work(self) -> bool:
        return bool(self.arrivals or self.next_step.finished)

    def schedule(self) -> Step:
        """With no orders the oldest request goes on, if need be at the cost of all others."""
        step, room = self.next_step, self.layout.node.token_budget
        oldest = [*self.running, *self.arrivals][:1]
        orders = self.orders or dict.fromkeys(oldest, room)
        self.manager.begin_step()
        for name in sorted(orders, key=lambda name: name not in self.running):
            has_row = name in self.running or len(self.running) < self.layout.node.max_requests
            if name in self.arrivals and has_row and room:
                step.work += self._allocate(name, min(orders[name], room))
                room = self.layout.node.token_budget - sum(work.num_tokens for work in step.work)
        for name in list(self.running)[1:] if not (step.work or self.orders) else ():
            self._preempt(name)
        step.zero, step.copies = self.manager.take_orders()
        self.orders, self.next_step = {}, Step([], set(), set())
        return step

    def _allocate(self, name: str, most: int) -> list[Work]:
        start, lengths = self.running.get(name) or (self.manager.look_up(name), [])
        end = self._aligned(name, start, min(start + most, len(self.tokens[name])))
        if (tables := self.manager.allocate(name, start, end)) is None:
            return []
        self.running[name] = end, list(map(len, tables))
        if not lengths:
            return [Work(name, start, end - start, 0, tables, list(self.tokens[name]))]
        new = [table[length:] for table, length in zip(tables, lengths, strict=True)]
        return [Work(name, start, end - start, 0, new)]

    def _aligned(self, name: str, start: int, end: int) -> int:
        """A manager that caches states counts on chunks that end where it can cache one (C3)."""
        layout, known = self.layout, len(self.tokens[name])
        if not (layout.recurrent and layout.node.prefix_cache):
            return end
        size, prompt_len = layout.scheduler_block_size, len(self.arrivals[name].prompt)
        stops = [rules.blocks_for(start, size) * size, rules.round_down(min(end, known - 1), size)]
        stops.append(rules.reusable_prefix(prompt_len, 0, layout.hit_alignment))
        stops.append(rules.reusable_prefix(prompt_len, 0, size))
        return min((stop for stop in stops if start < stop < end), default=end)

    def update(self, step: Step, result: StepResult) -> list[Output]:
        outputs = []
        for name, sampled in result.sampled.items():
            if (arrive := self.arrivals.get(name)) is None:
                continue
            self.tokens[name] += sampled
            self.manager.append(name, sampled)
            prompt_len = len(arrive.prompt)
            limit = rules.output_limit(prompt_len, arrive.max_tokens, self.layout.max_model_len)
            has_stopped = STOP_TOKEN in sampled or len(self.tokens[name]) - prompt_len >= limit
            outputs.append(Output(name, sampled, "done" if has_stopped else None))
            if has_stopped:
                self.abort(name)
        return outputs


class ReferenceManager:
    def __init__(self, engine: ReferenceEngine) -> None:
        self.requests, self.blocks, self.hasher = engine.requests, engine.blocks, engine.hasher
        self.hit = self.blocks.no_hit()

    def add(self, arrive: Arrive) -> None:
        self.requests[arrive.request] = Request(arrive, 0, list(arrive.prompt))
        self.hasher.extend(self.requests[arrive.request])

    def begin_step(self) -> None:
        self.blocks.pool.unwritten.clear()

    def look_up(self, name: str) -> int:
        self.hit = self.blocks.longest_hit(self.requests[name])
        return self.hit.tokens

    def allocate(self, name: str, start: int, end: int) -> Tables | None:
        blocks, request, hit, span = (
            self.blocks,
            self.requests[name],
            self.hit,
            Span(start, end, end),
        )
        if request.tables:
            blocks.release_passed(request, start)
            if not blocks.fits(request, span):
                return None
        elif blocks.is_ready(hit) and blocks.num_wanted(
            request, hit.tables, span
        ) <= blocks.room_after(hit):
            blocks.adopt(request, hit)
        else:
            return None
        blocks.grow(request, span)
        blocks.publish_ahead(request, end)
        request.computed = end
        return [table[:] for table in request.tables]

    def take_orders(self) -> tuple[Sequence[int], Sequence[tuple[int, int]]]:
        zero, copies = self.blocks.take_orders()
        self.blocks.pool.release(block for copy in copies for block in copy)
        return zero, copies

    def append(self, name: str, tokens: Sequence[int]) -> None:
        self.requests[name].tokens += tokens
        self.hasher.extend(self.requests[name])

    def free(self, name: str) -> None:
        for blocks in self.blocks.detach(self.requests[name]):
            self.blocks.pool.release(blocks)

    def reset(self) -> bool:
        return self.blocks.pool.reset()
