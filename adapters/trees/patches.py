"""A patch holds the lines that it adds and where they go, and none of vLLM's.

A place is a digest of the lines around it, so it is found again in a tree where they have moved.
"""

import difflib
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

CONTEXT = 2
"""The fewest lines to either side that a digest covers."""


class Edit(Struct, frozen=True, forbid_unknown_fields=True):
    file: str
    line: int
    """The first that it removes or pushes down, in the release that it was written for."""
    context: int
    digest: str
    removes: int
    adds: str


class Patch(Struct, frozen=True, forbid_unknown_fields=True):
    edits: tuple[Edit, ...]


class DoesNotApply(Exception):
    pass


class _Placed(NamedTuple):
    start: int
    end: int
    adds: str


def patched(root: Path, patches: Iterable[Patch]) -> dict[str, str]:
    """The new text of each file that they change. Raises `DoesNotApply`."""
    by_file: dict[str, list[Edit]] = defaultdict(list)
    for patch in patches:
        for edit in patch.edits:
            by_file[edit.file].append(edit)
    return {file: _edited(_lines(root, file), edits) for file, edits in by_file.items()}


def unified_diff(root: Path, patches: Iterable[Patch]) -> str:
    """For `git apply` or `patch -p1`, in that tree."""
    return "".join(
        line
        for file, text in sorted(patched(root, patches).items())
        for line in difflib.unified_diff(
            _lines(root, file), text.splitlines(keepends=True), f"a/{file}", f"b/{file}"
        )
    )


def edits_between(file: str, old: list[str], new: list[str]) -> Iterator[Edit]:
    for kind, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            context, removes = CONTEXT, end - start
            while len(_places(old, context, removes, _digest(old, start, removes, context))) > 1:
                context += 1
            digest = _digest(old, start, removes, context)
            yield Edit(file, start + 1, context, digest, removes, "".join(new[first:last]))


def _lines(root: Path, file: str) -> list[str]:
    try:
        return (root / file).read_text("utf-8").splitlines(keepends=True)
    except FileNotFoundError:
        raise DoesNotApply(f"there is no {file}") from None


def _edited(lines: list[str], edits: list[Edit]) -> str:
    """Each is placed in the unpatched text, so no patch depends on another being there or not."""
    placed = dict.fromkeys(_place(lines, edit) for edit in edits)  # Two may add the same import.
    parts, done = [], 0
    for start, end, adds in sorted(placed, key=lambda each: each[:2]):
        if start < done:
            raise DoesNotApply(f"two edits change line {start + 1} of {edits[0].file}")
        parts += [*lines[done:start], adds]
        done = end
    return "".join(parts + lines[done:])


def _place(lines: list[str], edit: Edit) -> _Placed:
    starts = [edit.line - 1]
    if _digest(lines, starts[0], edit.removes, edit.context) != edit.digest:
        starts = _places(lines, edit.context, edit.removes, edit.digest)
    if len(starts) != 1:
        raise DoesNotApply(f"{edit.file} has changed where line {edit.line} was")
    return _Placed(starts[0], starts[0] + edit.removes, edit.adds)


def _places(lines: list[str], context: int, removes: int, digest: str) -> list[int]:
    return [n for n in range(len(lines) + 1) if _digest(lines, n, removes, context) == digest]


def _digest(lines: list[str], start: int, removes: int, context: int) -> str:
    around = lines[max(start - context, 0) : start + removes + context]
    return hashlib.sha256("".join(around).encode()).hexdigest()[:12]
