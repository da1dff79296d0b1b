"""The memory that a launch may touch, and an access that misses it."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

LIMITS = struct.Struct("3Q")
"""A region as native code takes it: its start, its end, and 0 or the address of its marks. Those
are a byte for each of its own, in which each load and store is noted."""
LOADED = 1
"""The mark of a byte that was loaded and not stored."""


def limits_of(name: str, tensor: Any) -> bytes:
    """From its first element to its last. The name is for other forms of `cpu.Device.limits`."""
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    start = tensor.data_ptr()
    return LIMITS.pack(
        start, start + (last + 1) * tensor.element_size() * (0 not in tensor.shape), 0
    )


class Region(NamedTuple):
    name: str
    start: int
    end: int
    element_size: int

    @classmethod
    def of(cls, name: str, tensor: Any, limits: bytes = b"") -> "Region":
        start, end, _ = LIMITS.unpack(limits or limits_of(name, tensor))
        return cls(name, start, end, tensor.element_size())

    def distance(self, address: int) -> int:
        return max(self.start - address, address - self.end + 1, 0)


class Stray(NamedTuple):
    access: str
    argument: str
    element: int
    length: int
    file: str
    line: int

    @classmethod
    def nearest(
        cls, regions: Sequence[Region], access: str, address: int, file: str, line: int
    ) -> "Stray":
        region = min(regions, key=lambda region: region.distance(address))
        element = (address - region.start) // region.element_size
        length = (region.end - region.start) // region.element_size
        return cls(access, region.name, element, length, file, line)

    def __str__(self) -> str:
        return (
            f"{self.access}s at index {self.element} of {self.argument}, which has {self.length}"
            f" elements ({self.file}, line {self.line})"
        )
