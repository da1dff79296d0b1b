"""Which lines of kernels have run as native code."""

from collections.abc import Sequence
from typing import Any

Line = tuple[str, int]
"""A file, from the root of its tree, and a line of it."""
_kernels: list[tuple[Any, Sequence[set[Line]]]] = []


def follow(flags: Any, blocks: Sequence[set[Line]]) -> None:
    """A kernel sets a flag for each block of statements that it enters."""
    _kernels.append((flags, blocks))


def take_lines() -> set[Line]:
    """Those that have run since the last call."""
    lines: set[Line] = set()
    for flags, blocks in _kernels:
        if (entered := flags.raw)[0]:  # Every launch enters the first block.
            lines.update(*(block for flag, block in zip(entered, blocks, strict=True) if flag))
            flags.raw = bytes(len(entered))
    return lines
