"""What a change touches: its Python files, and the lines and branches in each."""

import ast
import difflib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path

from pagedcheck.properties.branches.sites import Branch, Site, sites

SourceLine = tuple[str, int]
"""A file, from the root of its tree, and a line of it."""
_DEFINITION = re.compile(rb"^\s*(?:async\s+)?def (\w+)", re.MULTILINE)


class ChangedFile:
    """One that only a side has is empty on the other."""

    def __init__(self, path: Path, old: bytes, new: bytes) -> None:
        self.path, self.old, self.new = path, old.splitlines(), new.splitlines()
        self.unshared_functions = {
            name.decode() for name in {*_DEFINITION.findall(old)} ^ {*_DEFINITION.findall(new)}
        }
        """Those that only one side defines."""
        matcher = difflib.SequenceMatcher(None, self.old, self.new)
        self.hunks = [
            (range(old_start, old_end), range(start, end))
            for tag, old_start, old_end, start, end in matcher.get_opcodes()
            if tag != "equal"
        ]
        """The line indices of each stretch that differs, in the old file and in the new."""

    @cached_property
    def lines(self) -> set[int]:
        """Head's that have code, and are new, changed, or next to a deletion of code."""
        numbers: set[int] = set()
        for before, after in self.hunks:
            if written := [index + 1 for index in after if _has_code(self.new[index])]:
                numbers.update(written)
            elif any(_has_code(self.old[index]) for index in before):
                for side in (range(after.start - 1, -1, -1), range(after.stop, len(self.new))):
                    numbers.update([i + 1 for i in side if _has_code(self.new[i])][:1])
        return numbers

    @cached_property
    def sites(self) -> list[Site]:
        with suppress(SyntaxError, ValueError):  # If an episode needs the file, its import says so.
            every = sites(ast.parse(b"\n".join(self.new)), str(self.path), self.lines)
            return [site for site in every if not self.lines.isdisjoint(site.lines)]
        return []


def _has_code(line: bytes) -> bool:
    return line.lstrip()[:1] not in (b"", b"#")


class Change:
    def __init__(self, base: Path, head: Path, folder: str = "vllm") -> None:
        """`folder` is the part of both trees that is compared."""
        self.files: dict[str, ChangedFile] = {}
        for name in sorted({*python_files(base, folder), *python_files(head, folder)}):
            old, new = (p.read_bytes() if p.is_file() else b"" for p in (base / name, head / name))
            if old != new:
                self.files[name] = ChangedFile(head / name, old, new)

    @property
    def unshared_functions(self) -> frozenset[str]:
        return frozenset().union(*(file.unshared_functions for file in self.files.values()))

    def touches(self, name: str, line: int) -> bool:
        """Whether the statement at that line is changed."""
        return name in self.files and any(line in site.lines for site in self.files[name].sites)

    def places(self, branches: Iterable[Branch]) -> list[tuple[str, int, str]]:
        """The file, first changed line and function of each, once for a function."""
        firsts: dict[tuple[str, str], int] = {}
        for name, line, function in sorted(filter(None, map(self._places.get, branches))):
            firsts.setdefault((name, function), line)
        return [(name, line, function) for (name, function), line in firsts.items()]

    @cached_property
    def _places(self) -> dict[Branch, tuple[str, int, str]]:
        """Two releases differ in 100,000 branches, and a report asks about each of its steps."""
        return {
            site.branch: (name, min(file.lines.intersection(site.lines)), site.function)
            for name, file in self.files.items()
            for site in file.sites
            if site.function
        }

    def new_name(self, word: str) -> str | None:
        """What head has where base had this word, in lines that are otherwise alike."""
        votes: Counter[bytes] = Counter()
        for file in self.files.values():
            for before, after in file.hunks:
                old = re.findall(rb"\w+", b" ".join(file.old[index] for index in before))
                new = re.findall(rb"\w+", b" ".join(file.new[index] for index in after))
                if len(old) == len(new):
                    votes.update(
                        n for o, n in zip(old, new, strict=True) if o == word.encode() != n
                    )
        return votes.most_common(1)[0][0].decode() if votes else None


def python_files(root: Path, folder: str = "") -> Iterator[str]:
    """A checkout may also hold environments, which are no part of it."""
    for parent, folders, names in os.walk(root / folder):
        folders[:] = [
            name
            for name in folders
            if not (name.startswith(".") or Path(parent, name, "pyvenv.cfg").exists())
        ]
        relative = Path(parent).relative_to(root)
        yield from ((relative / name).as_posix() for name in names if name.endswith(".py"))


def as_ranges(lines: Iterable[SourceLine]) -> dict[str, list[str]]:
    """For each file, its lines as "12" and "15-18"."""
    ranges: dict[str, list[str]] = {}
    for (name, _), run in groupby(enumerate(sorted(lines)), lambda x: (x[1][0], x[1][1] - x[0])):
        numbers = [number for _, (_, number) in run]
        text = str(numbers[0]) if len(numbers) == 1 else f"{numbers[0]}-{numbers[-1]}"
        ranges.setdefault(name, []).append(text)
    return ranges
