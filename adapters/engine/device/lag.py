"""A device that lags behind the host reads pinned memory late, and may find it rewritten.

That is often harmless, as when the row is that of a request which has ended. So the first run of
an episode only notes such reads, and a second run is given what they would have found. Until the
host waits for a piece of work, nothing that it does depends on that work, so the second run is one
that a GPU could make.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pagedcheck.adapters.engine.device.streams import queue
from pagedcheck.kernels.regions import LOADED

NEEDED_BY = ("runner",)
T = TypeVar("T")


class LateRead(NamedTuple):
    reader: str
    storage: Any
    early: bytes
    late: bytes
    in_warm_up: bool


class Lag:
    def __init__(self) -> None:
        self.is_on = self.in_warm_up = False
        self.num_reads = 0
        self.noted: dict[int, LateRead] = {}
        """By their numbers in this run."""
        self.given: dict[int, LateRead] = {}
        """Those of the first run, during the second."""
        self._to_restore: list[tuple[int, bytes]] = []

    def clear(self, is_on: bool) -> None:
        self.is_on, self.in_warm_up = is_on, False
        self.num_reads, self.noted, self._to_restore = 0, {}, []

    def late_reads(self) -> dict[int, LateRead]:
        """A buffer that kernels write is the device's, though it lies in host memory."""
        reads = {n: r for n, r in self.noted.items() if not hasattr(r.storage, "is_stored_to")}
        # One at a time, or a fault of the warm-up would hide any that comes after it.
        return {n: read for n, read in reads.items() if not read.in_warm_up} or reads

    def reads(
        self, reader: str, storage: Any, start: int, size: int, by_kernel: bool = False
    ) -> int:
        """The work that `run` is given next reads these bytes. Returns where to mark them."""
        if not self.is_on or hasattr(storage, "is_stored_to"):
            return 0
        in_warm_up = self.in_warm_up
        self.num_reads = number = self.num_reads + 1
        early, marks = ctypes.string_at(start, size), ctypes.create_string_buffer(size * by_kernel)
        if (given := self.given.get(number)) and (given.reader, given.early) == (reader, early):
            self._to_restore.append((start, early))
            ctypes.memmove(start, given.late, size)

        def complete() -> None:
            if marks.raw.strip(bytes([0, LOADED])):
                storage.is_stored_to = True
            elif (late := ctypes.string_at(start, size)) != early:
                changed = np.frombuffer(late, np.uint8) != np.frombuffer(early, np.uint8)
                if not by_kernel or np.frombuffer(marks.raw, np.uint8)[changed].any():
                    self.noted[number] = LateRead(reader, storage, early, late, in_warm_up)

        queue.add(complete)
        return ctypes.addressof(marks) if by_kernel else 0

    def run(self, work: Callable[[], T]) -> T:
        try:
            return work()
        finally:
            while self._to_restore:
                start, early = self._to_restore.pop()
                ctypes.memmove(start, early, len(early))


lag = Lag()
