"""Notes which of some chosen source lines run, and leaves all other code at nearly full speed."""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

Line = tuple[str, int]
"""A file's absolute path, and a line number."""


class LineWatch:
    def __init__(self, lines: Collection[Line]) -> None:
        self.lines = frozenset(lines)
        self.reached: set[Line] = set()
        self._files = {path for path, _ in lines}
        self._has_line: dict[CodeType, bool] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.reached = set()
        previous = sys.gettrace()
        if self.lines:
            sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(previous)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if code.co_filename not in self._files:
            return None
        if code not in self._has_line:
            numbers = (number for _, _, number in code.co_lines())
            self._has_line[code] = any((code.co_filename, n) in self.lines for n in numbers)
        return self._on_line if self._has_line[code] else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        line = frame.f_code.co_filename, frame.f_lineno
        if line in self.lines:
            self.reached.add(line)
        return self._on_line
