"""Small helpers for the arrays that a worker holds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Any
"""Any object that has arrays as its attributes."""

JUNK = -7
"""Fills buffers before a launch, so that an element that is never written shows."""


def junk(*shape: int, dtype: Any = np.int32) -> Array:
    return np.full(shape, JUNK, dtype)


def ints(values: Any, dtype: Any = np.int32) -> Array:
    return np.array(values, dtype)


def stacked(tables: list[list[int]], width: int) -> Array:
    """Ragged tables as one array, filled up with the null block."""
    return ints([table + [0] * (width - len(table)) for table in tables])


def padded(array: Array, length: int, value: int) -> Array:
    return np.pad(array, (0, length - len(array)), constant_values=value)
