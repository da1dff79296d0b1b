"""Makes each term once. Paths repeat each other's beginnings, and Z3's Python layer is slow."""

from collections.abc import Callable
from functools import cache
from typing import Any

import z3

_made: dict[tuple[object, ...], tuple[Any, ...]] = {}

integer, truth = cache(z3.IntVal), cache(z3.BoolVal)


def make(operation: Callable[..., Any], *operands: Any) -> Any:
    # By identity, since `==` on terms makes another term. An entry keeps its operands alive.
    key = operation, *map(id, operands)
    if key not in _made:
        _made[key] = operation(*operands), operands
    return _made[key][0]


def forget() -> None:
    _made.clear()
