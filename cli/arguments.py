"""What holds for every command line, before Typer reads it."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

from typer.core import TyperGroup

from pagedcheck.cli.commands.common import OutputOptions, finish
from pagedcheck.spec.errors import UsageError


class Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = [part for word in args for part in _split(word)]
        if "--help" not in words and words[:1] != ["export"]:
            for option, value in pairwise(words):
                if option == "--out" and value:  # Typer may yet refuse another argument.
                    _forget_reports(Path(value))
        for before, word in pairwise(words):
            if not word.strip():  # As a path it would be the current folder.
                what = before if before.startswith("--") else "An argument"
                _refuse(f"{what} is empty. Is a variable not set?", as_json="--json" in words)
        return super().parse_args(ctx, args)


def _split(word: str) -> tuple[str, ...]:
    joined = re.fullmatch(r"(--[\w-]+)=(.*)", word, re.DOTALL)
    return joined.groups() if joined else (word,)


def _refuse(problem: str, as_json: bool) -> None:
    def fail(_: object) -> NoReturn:
        raise UsageError(problem)

    finish(fail, OutputOptions(as_json))


def _forget_reports(folder: Path) -> None:
    from pagedcheck.cli.reports.outputs import forget_reports

    forget_reports(folder)
