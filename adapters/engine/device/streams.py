"""Streams and events: which of the work that it has queued the host can know to have ended."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from vllm.utils import torch_utils

NEEDED_BY = ("runner",)
Clock = dict["Stream", int]
"""For each stream, how much of its work must have ended."""


class Queued(NamedTuple):
    stream: "Stream"
    number: int
    complete: Callable[[], None]


class Stream:
    def __init__(self, *_: object, **__: object) -> None:
        self.clock: Clock = {}
        self.outer: list[Stream] = []

    def advance(self) -> int:
        self.clock[self] = number = self.clock.get(self, 0) + 1
        return number

    def wait_event(self, other: "Event | Stream") -> None:
        for stream, number in other.clock.items():
            self.clock[stream] = max(self.clock.get(stream, 0), number)

    wait_stream = wait_event

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        queue.wait_for(self.clock)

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
        self.clock = dict((stream or queue.current).clock)

    def wait(self, stream: Stream | None = None) -> None:
        (stream or queue.current).wait_event(self)

    def synchronize(self) -> None:
        queue.wait_for(self.clock)

    def query(self) -> bool:
        """Whoever polls would get a yes in the end."""
        self.synchronize()
        return True


class Queue:
    """The work that the host has not waited for."""

    def __init__(self) -> None:
        self.current = Stream()
        self.pending: list[Queued] = []
        self.last_launch = self.current, 0

    def clear(self) -> None:
        self.current = torch_utils._current_stream_tls.value = Stream()
        self.pending = []

    def add(self, complete: Callable[[], None]) -> None:
        """`complete` is called when the host can first be sure that this work has ended."""
        self.pending.append(Queued(self.current, self.current.advance(), complete))

    def wait_for(self, clock: Clock | None = None) -> None:
        pending, self.pending = self.pending, []
        for queued in pending:
            if clock is None or queued.number <= clock.get(queued.stream, 0):
                queued.complete()
            else:
                self.pending.append(queued)


queue = Queue()


def replacements() -> list[tuple[Any, str, Any]]:
    def set_stream(stream: Stream) -> None:
        queue.current = torch_utils._current_stream_tls.value = stream

    shared = {
        "current_stream": lambda *_, **__: queue.current,
        "set_stream": set_stream,
        "synchronize": lambda *_, **__: queue.wait_for(),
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
