"""Tells whether two worlds are in the same state, by all that can be reached from them.

It knows no scheduler's fields. So a field that it has never heard of keeps two states apart, which
costs time, and never merges them, which would lose histories.
"""

import hashlib
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

# Attributes left out. With them a step in which nothing happens would make a new state.
OUR_COUNTERS = frozenset(
    {
        *("situations", "number", "num_steps", "num_busy_steps", "heartbeat", "progress"),
        *("_transferred", "rank", "_num_admissions", "last_run", "num_passes", "next_decode_step"),
    }
)
"""Only in our own classes: to a user's scheduler the same names may mean more."""
VLLM_COUNTERS = frozenset({"current_step", "next_decode_eligible_step"})
"""They space out the decodes of a pipeline, and decide nothing with one stage."""

_PLAIN = frozenset({int, bool, str, bytes, type(None), range})
_CODE = (type, ModuleType)
_STARTS = {clock: clock() for clock in (time.time, time.monotonic)}


class Fingerprints:
    def __init__(self, first: object, second: object) -> None:
        """What these two fresh worlds share, such as vLLM's configs, is no part of any state."""
        self._constants: dict[int, object] = {}
        in_first, in_second = self._walk(first)[1], self._walk(second)[1]
        self._constants = {key: item for key, (_, item) in in_first.items() if key in in_second}

    def of(self, root: object) -> bytes:
        return hashlib.blake2b(repr(self._walk(root)[0]).encode(), digest_size=16).digest()

    def _walk(self, root: object) -> tuple[list[object], dict[int, tuple[int, object]]]:
        words: list[object] = []
        seen: dict[int, tuple[int, object]] = {}
        pending = [root]
        while pending:
            item = pending.pop()
            kind = type(item)
            if kind in _PLAIN or isinstance(item, Enum):
                words.append(item)
            elif isinstance(item, float):
                words.append("time" if _is_clock_reading(item) else item)
            elif isinstance(item, tuple):  # Whether two equal ones are one object means nothing.
                words.append(len(item))
                pending += item
            elif id(item) in self._constants or isinstance(item, _CODE):
                words.append(id(item))
            elif id(item) in seen:
                words.append(("again", seen[id(item)][0]))
            else:
                seen[id(item)] = len(seen), item
                parts = list(_parts(item))
                words.append((kind.__name__, len(parts)))
                pending += parts
        return words, seen


def _is_clock_reading(number: float) -> bool:
    """Arrival times are ours, and whole."""
    return not number.is_integer() and any(at <= number <= clock() for clock, at in _STARTS.items())


def _parts(item: Any) -> Iterator[object]:
    if isinstance(item, list | deque):
        yield from item
    elif isinstance(item, dict):
        yield from item.items()
    elif isinstance(item, set | frozenset):
        yield from _in_order(item)
    elif isinstance(item, FunctionType):
        yield item.__qualname__
        for cell in item.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents
    elif isinstance(item, MethodType | BuiltinFunctionType):
        yield from (item.__name__, item.__self__)
    elif isinstance(item, partial):
        yield from (item.func, item.args, item.keywords)
    elif hasattr(item, "tobytes"):
        yield item.tobytes()
    kind: type = type(item)
    left_out = OUR_COUNTERS if kind.__module__.startswith("pagedcheck.") else VLLM_COUNTERS
    for name in (*getattr(item, "__dict__", ()), *_slots(kind)):
        if name not in left_out:
            yield getattr(item, name, None)


def _in_order(items: Iterable[Any]) -> list[object]:
    """A set of objects iterates by address, so sort them by their plain attributes."""

    def label(item: Any) -> str:
        fields = getattr(item, "__dict__", None)
        return repr([v for v in fields.values() if type(v) in _PLAIN] if fields else item)

    return sorted(items, key=label)


@cache
def _slots(kind: type) -> tuple[str, ...]:
    declared = (vars(base).get("__slots__", ()) for base in kind.__mro__)
    names = [name for each in declared for name in ([each] if isinstance(each, str) else each)]
    return tuple(name for name in names if not name.startswith("__"))
