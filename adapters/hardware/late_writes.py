"""A device that lags behind the host has not made the KV writes that nobody has waited for.

Work on the compute stream runs at once here. So when a copy engine or a network card touches the
cache, those writes are taken back, and are made again once it has finished.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from pagedcheck.adapters.engine.device.streams import Stream, queue


class _Cache(NamedTuple):
    words: Any
    noted: Any
    stream: Stream


class _Write(NamedTuple):
    words: Any
    places: Any
    old: Any
    new: Any


class LateWrites:
    def __init__(self, is_on: bool) -> None:
        self.is_on = is_on
        self.caches: list[_Cache] = []
        self.pending: dict[int, _Write] = {}

    def watch(self, words: Any, stream: Stream) -> None:
        if self.is_on:
            cache = _Cache(words, words.copy(), stream)
            self.caches.append(cache)
            stream.before_event = lambda: self._note(cache)

    def note(self) -> None:
        for cache in self.caches:
            self._note(cache)

    def _note(self, cache: _Cache) -> None:
        words, noted, stream = cache
        if len(places := np.flatnonzero(words != noted)):
            write = _Write(words, places, noted[places], words[places])
            self.pending[id(write)], noted[places] = write, write.new
            queue.add(lambda: self.pending.__delitem__(id(write)), stream)

    @contextmanager
    def taken_back(self) -> Iterator[None]:
        self.note()
        writes = list(self.pending.values())
        for write in reversed(writes):
            write.words[write.places] = write.old
        try:
            yield
        finally:
            for write in writes:
                write.words[write.places] = write.new
            for cache in self.caches:
                cache.noted[:] = cache.words
