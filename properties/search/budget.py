"""What a search is asked for, and which episodes that comes to."""

import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pagedcheck.properties.search.batch import BATCH
from pagedcheck.spec.config import ConnectorKind
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.trace import Trace


class Shard(NamedTuple):
    number: int = 1
    total: int = 1

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


@dataclass(frozen=True)
class Search:
    episodes: int
    """Of all shards together."""
    seconds: float | None = None
    """If set, the budget is this instead of `episodes`, for each shard."""
    features: tuple[str, ...] | None = None
    seed: int = 0
    fail_fast: bool = False
    known: dict[Path, Trace] = field(default_factory=dict)
    shard: Shard = field(default_factory=Shard)
    connectors: tuple[ConnectorKind, ...] = ()
    runner_percent: int | None = None
    """The share of a wide search's episodes that run on the whole engine, if not the usual."""

    @property
    def stream(self) -> str:
        """The seed of its guide."""
        return f"{self.seed} {self.shard}"


def sharded(search: Search, text: str) -> Search:
    match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text.strip())
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard takes I/N, with I from 1 to N (such as 2/4), and not {text!r}.")
    shard = Shard(int(match[1]), int(match[2]))
    if search.seconds is None and search.episodes <= BATCH * (shard.total - 1):
        raise UsageError(f"{shard.total} shards need {BATCH * shard.total} episodes or more.")
    return replace(search, shard=shard)


class Budget:
    def __init__(self, search: Search, seconds_spent: float = 0.0) -> None:
        self.search = search
        self._start = time.monotonic() - seconds_spent

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def spent(self, next_episode: int) -> float:
        if self.search.seconds is not None:
            return self.seconds / self.search.seconds
        return next_episode / self.search.episodes

    def ranges(self, first: int = 0) -> Iterator[range]:
        """The shard's batches from that episode on, until the budget is spent."""
        search = self.search
        for number in itertools.count(-(-first // BATCH)):
            start = number * BATCH
            if self.spent(start) >= 1:
                return
            if number % search.shard.total == search.shard.number - 1:
                stop = start + BATCH
                yield range(start, min(stop, search.episodes) if search.seconds is None else stop)
