"""Lists of integers whose length is symbolic: a few runs of evenly spaced values, end to end.

They can be measured, cut, joined, reversed and searched, as Python's can. A loop over one raises
`TypeError`, so code under proof has to treat its items alike.
"""

from typing import Any, NamedTuple

from pagedcheck.proofs.symbolic.logic import choose


class Progression(NamedTuple):
    first: int
    step: int
    """Plainly -1, 0 or 1."""
    length: int

    def at(self, offset: int) -> int:
        return self.first + self.step * offset if self.step else self.first

    def offset_of(self, value: int) -> int:
        """Of the first that equals it. Outside the run if none does."""
        return (value - self.first) * self.step if self.step else choose(value == self.first, 0, -1)

    def has(self, offset: int) -> bool:
        return (offset >= 0) & (offset < self.length)


def _runs_of(items: Any) -> list[Progression]:
    return (
        items.runs
        if isinstance(items, SymbolicList)
        else [Progression(item, 0, 1) for item in items]
    )


class SymbolicList:
    def __init__(self, runs: list[Progression]) -> None:
        self.runs = runs

    @property
    def length(self) -> int:
        return sum(run.length for run in self.runs)

    def __bool__(self) -> bool:
        return bool(self.length)

    def __add__(self, other: Any) -> "SymbolicList":
        return SymbolicList(self.runs + _runs_of(other))

    def __radd__(self, other: Any) -> "SymbolicList":
        return SymbolicList(_runs_of(other) + self.runs)

    def __iadd__(self, other: Any) -> "SymbolicList":
        self.runs = self.runs + _runs_of(other)
        return self

    def __getitem__(self, cut: slice) -> "SymbolicList":
        if not isinstance(cut, slice):
            raise TypeError("a list of symbolic length has only slices")
        if cut.step is None:
            return SymbolicList(self._between(self._place(cut.start), self._place(cut.stop)))
        if cut != slice(None, None, -1):
            raise TypeError("the only step in a list of symbolic length is [::-1]")
        return SymbolicList(
            [Progression(r.at(r.length - 1), -r.step, r.length) for r in self.runs[::-1]]
        )

    def __setitem__(self, cut: slice, items: Any) -> None:
        start = self._place(cut.start) if cut.start is not None else 0
        stop = self.length if cut.stop is None else max(self._place(cut.stop), start)
        head = [] if cut.start is None else self._between(None, start)
        self.runs = head + _runs_of(items) + self._between(stop, None)

    def __delitem__(self, cut: slice) -> None:
        self[cut] = []

    def _place(self, index: Any) -> Any:
        return None if index is None else choose(index < 0, index + self.length, index)

    def _between(self, start: int | None, stop: int | None) -> list[Progression]:
        runs, offset = [], 0
        for run in self.runs:
            low = 0 if start is None else max(start - offset, 0)
            high = run.length if stop is None else min(stop - offset, run.length)
            is_whole = start is None and stop is None
            runs.append(run if is_whole else Progression(run.at(low), run.step, max(high - low, 0)))
            offset += run.length
        return runs

    def count(self, value: int) -> int:
        found = (choose(r.has(r.offset_of(value)), 1 if r.step else r.length, 0) for r in self.runs)
        return sum(found)

    def __contains__(self, value: int) -> bool:
        return bool(self.count(value))

    def index(self, value: int) -> int:
        if value not in self:
            raise ValueError("it is not in the list")
        index = 0
        for run in self.runs[::-1]:
            offset = run.offset_of(value)
            index = choose(run.has(offset), offset, run.length + index)
        return index

    def get(self, index: int, default: int) -> int:
        for run in self.runs:
            default = choose(run.has(index), run.at(index), default)
            index -= run.length
        return default
