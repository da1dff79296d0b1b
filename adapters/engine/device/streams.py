"""Streams and events: which of the work that it has queued the host can know to have ended."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from vllm.utils import torch_utils

NEEDED_BY = ("runner", "connector-workers")
Clock = dict["Stream", int]
"""For each stream, how much of its work must have ended."""


class Queued(NamedTuple):
    stream: "Stream"
    number: int
    complete: Callable[[], None]
    is_transfer: bool
    """A connector's copy. Unlike other work, it moves its bytes only when it completes."""

    def is_within(self, clock: Clock) -> bool:
        return self.number <= clock.get(self.stream, 0)


class Stream:
    def __init__(self, *_: object, compute_of: object = None, **__: object) -> None:
        """`compute_of` is the device whose compute stream this is, on which work runs at once."""
        self.clock: Clock = {}
        self.outer: list[Stream] = []
        self.runs_at_once = compute_of is not None
        self.device: object = compute_of or queue.current.device
        self.cuda_stream = self
        self.before_event: Callable[[], None] = lambda: None

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -5

    def now(self) -> Clock:
        self.before_event()
        return self.clock

    def advance(self) -> int:
        self.clock[self] = number = self.clock.get(self, 0) + 1
        return number

    def wait_event(self, event: "Event") -> None:
        self._wait_for(event.clock)

    def wait_stream(self, other: "Stream") -> None:
        self._wait_for(other.now())

    def _wait_for(self, clock: Clock) -> None:
        if self.runs_at_once and queue.has_transfer(clock):
            queue.wait_for(clock)
        for stream, number in clock.items():
            self.clock[stream] = max(self.clock.get(stream, 0), number)

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        queue.wait_for(self.now())

    def __enter__(self) -> "Stream":
        self.outer.append(queue.current)
        queue.current = self
        return self

    def __exit__(self, *_: object) -> None:
        queue.current = self.outer.pop()


class Event:
    def __init__(self, *_: object, **__: object) -> None:
        self.clock: Clock = {}

    def record(self, stream: Stream | None = None) -> None:
        self.clock = dict((stream or queue.current).now())

    def wait(self, stream: Stream | None = None) -> None:
        (stream or queue.current).wait_event(self)

    def synchronize(self) -> None:
        queue.wait_for(self.clock)

    def query(self) -> bool:
        """The scenario says when a transfer ends. Of other work, whoever polls would get a yes."""
        if queue.has_transfer(self.clock):
            return False
        self.synchronize()
        return True

    def elapsed_time(self, end: "Event") -> float:
        return 1.0


class Queue:
    """The work that the host has not waited for."""

    def __init__(self) -> None:
        self.current = Stream(compute_of=self)
        self.pending: list[Queued] = []
        self.last_launch = self.current, 0

    def clear(self) -> None:
        self.select(Stream(compute_of=self))
        self.pending = []

    def select(self, stream: Stream) -> None:
        self.current = torch_utils._current_stream_tls.value = stream

    def add(
        self, complete: Callable[[], None], stream: Stream | None = None, is_transfer: bool = False
    ) -> None:
        """`complete` is called when the host can first be sure that this work has ended."""
        stream = stream or self.current
        self.pending.append(Queued(stream, stream.advance(), complete, is_transfer))

    def has_transfer(self, clock: Clock) -> bool:
        return any(each.is_transfer and each.is_within(clock) for each in self.pending)

    def wait_for(self, clock: Clock | None = None) -> None:
        """Without a clock, for the work of every device."""
        ended = [each for each in self.pending if clock is None or each.is_within(clock)]
        if ended:
            self.pending = [each for each in self.pending if clock and not each.is_within(clock)]
        for queued in ended:
            queued.complete()

    def wait_for_device(self) -> None:
        self.current.before_event()
        own = (each for each in self.pending if each.stream.device is self.current.device)
        self.wait_for({each.stream: each.number for each in own})


queue = Queue()


def replacements() -> list[tuple[Any, str, Any]]:
    shared = {
        "current_stream": lambda *_, **__: queue.current,
        "set_stream": queue.select,
        "synchronize": lambda *_, **__: queue.wait_for_device(),
    }
    return [
        *(
            (owner, kind.__name__, kind)
            for owner in (torch, torch.cuda)
            for kind in (Stream, Event)
        ),
        *((owner, *each) for owner in (torch.cuda, torch.accelerator) for each in shared.items()),
        (torch.cuda, "stream", lambda stream: stream or queue.current),
        (torch.Tensor, "record_stream", lambda *_: None),
    ]
