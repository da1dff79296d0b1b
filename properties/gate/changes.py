"""The lines that a change touches in scheduler, cache and connector code."""

import ast
import difflib
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from types import CodeType

from pagedcheck.properties.gate.line_watch import SourceLine, statements

WATCHED = (
    "vllm/v1/core/**/*.py",
    "vllm/v1/request.py",
    "vllm/v1/kv_cache_interface.py",
    "vllm/v1/kv_offload/**/*.py",
    "vllm/distributed/kv_transfer/**/*.py",
)


def changed_lines(base: Path, head: Path) -> set[SourceLine]:
    """Head's lines inside functions that are new, changed, or next to a deletion."""
    lines: set[SourceLine] = set()
    for path in (path for pattern in WATCHED for path in head.glob(pattern)):
        old_path = base / path.relative_to(head)
        new, old = path.read_bytes(), old_path.read_bytes() if old_path.is_file() else b""
        if new == old:
            continue
        try:
            runnable = function_lines(new)
        except (SyntaxError, ValueError):
            continue  # If the scheduler needs this file, importing it will say so.
        matcher = difflib.SequenceMatcher(None, old.splitlines(), new.splitlines())
        for operation, _, _, start, end in matcher.get_opcodes():
            if operation == "delete":
                lines.update((str(path), n) for n in (start, start + 1) if n in runnable)
            elif operation != "equal":
                lines.update((str(path), n) for n in range(start + 1, end + 1) if n in runnable)
    return lines


def function_lines(source: bytes) -> set[int]:
    """Module and class bodies run at import, and comments never do."""
    tree = ast.parse(source)
    with_code = set(_lines_with_code(compile(tree, "", "exec", dont_inherit=True)))
    return {number for _, _, lines in statements(tree) for number in lines} & with_code


def _lines_with_code(code: CodeType) -> Iterator[int]:
    yield from (number for _, _, number in code.co_lines() if number)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _lines_with_code(constant)


def as_ranges(lines: Iterable[SourceLine], root: Path) -> dict[str, list[str]]:
    """For each file, its lines as "12" and "15-18"."""
    ranges: dict[str, list[str]] = {}
    for (path, _), run in groupby(enumerate(sorted(lines)), lambda x: (x[1][0], x[1][1] - x[0])):
        numbers = [number for _, (_, number) in run]
        text = str(numbers[0]) if len(numbers) == 1 else f"{numbers[0]}-{numbers[-1]}"
        ranges.setdefault(Path(path).relative_to(root).as_posix(), []).append(text)
    return ranges
