"""Reports and progress on a terminal."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pagedcheck.cli.reports.report import AnyItem, Item, KernelItem, Report, printable

if TYPE_CHECKING:
    from pagedcheck.properties.search import campaign

_COLOURS = {"holds": "bold green", "violated": "bold red", "could-not-check": "bold yellow"}
_MAX_NOTES_OF_A_KIND = 12


def console(file: TextIO | None = None) -> Console:
    # Traces name their own requests, so nothing that is printed may be read as markup.
    made = Console(file=file, markup=False, emoji=False, highlight=False)
    made.width = min(made.width, 110) if made.is_terminal else 100
    return made


def log(text: str) -> None:
    """A line on stderr. A log that has no room is no reason to stop a check."""
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        abandon(sys.stderr)


def abandon(stream: TextIO) -> None:
    """Python flushes the stream again as it exits, and a failure there would change the status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def progress_bar() -> Iterator[campaign.Progress]:
    """A bar on a terminal. In a log, one line for each stage and each quarter of it."""
    errors = console(sys.stderr)
    if not errors.is_terminal:
        seen: set[tuple[str, int]] = set()

        def note(description: str, done: float) -> None:
            stage = description.partition(",")[0], int(4 * min(done, 1))
            if stage not in seen:
                seen.add(stage)
                log(printable(description) + (f" ({done:.0%})" if 0 < done < 1 else ""))

        yield note
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, TimeElapsedColumn(), console=errors, transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda text, done: bar.update(task, description=printable(text), completed=done)


def as_text(report: Report) -> str:
    text = io.StringIO()
    show(report, text)
    return text.getvalue()


def show(report: Report, file: TextIO | None = None) -> None:
    out = console(file)
    if report.written is not None:
        for path in (report.written, report.helper):
            out.print(f"Wrote {printable(path)}", soft_wrap=True)
        return
    for entry in report.checked:
        style = "bold red" if entry.failed else "yellow" if entry.undecided else ""
        out.print(f"{entry.result:<12}{printable(entry.name)}", style=style, soft_wrap=True)
        if entry.detail:
            out.print(f"{'':<12}{printable(entry.detail)}", style="dim", soft_wrap=True)
    if report.checked and report.items:
        out.print()
    for item in report.new:
        _show_finding(out, item)
    for item in report.others:
        out.print(f"{item.finding.status:<9}{item.headline}", soft_wrap=True)
        out.print(f"{'':<9}{printable(item.path)}", style="dim", soft_wrap=True)
    for path in report.passed:
        out.print(f"{'holds':<9}{printable(path)}", soft_wrap=True)
    if report.notes:
        notes = Table.grid(padding=(0, 2))
        notes.add_column(style="bold", no_wrap=True)
        notes.add_column(overflow="fold")
        for label in dict.fromkeys(label for label, _ in report.notes):
            texts = [text for other, text in report.notes if other == label]
            if rest := texts[_MAX_NOTES_OF_A_KIND:]:
                texts[_MAX_NOTES_OF_A_KIND:] = [f"and {len(rest)} more, which --json lists"]
            notes.add_row(label, "\n".join(texts))
        out.print()
        _print_trimmed(out, notes)
    out.print()
    if report.problem:
        out.print(printable(report.problem), soft_wrap=True)
    out.print(report.conclusion, style=_COLOURS[report.verdict], soft_wrap=True)


def _print_trimmed(out: Console, block: RenderableType) -> None:
    """Without the spaces that pad each line, which would end up in pasted text."""
    for segments in out.render_lines(block):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line, soft_wrap=True)


def _show_finding(out: Console, item: AnyItem) -> None:
    def indented(text: object, style: str = "") -> None:
        _print_trimmed(out, Padding(Text(str(text), style), (0, 0, 0, 2)))

    out.print(item.headline, style="bold red", soft_wrap=True)
    if item.claim:
        indented(item.claim, "dim")
    indented(f"{item.message} The fault is the {item.finding.violation.culprit}'s.")
    if isinstance(item, KernelItem):
        out.print()
        _print_trimmed(out, Padding(Text(item.inputs), (0, 0, 1, 4)))
    else:
        _show_history(out, item)
    out.print(f"  Replay: {item.replay_command}\n", soft_wrap=True)


def _show_history(out: Console, item: Item) -> None:
    if item.rows:
        table = Table("When", "Request", "What", "Blocks", box=box.SIMPLE_HEAD)
        for row in item.rows:
            table.add_row(*row)
        _print_trimmed(out, table)
    for name, command in item.serve.items():
        label = {"main": "D", "prefill": "P"}[name] if len(item.serve) > 1 else "Flags"
        out.print(f"  {label}: {command}", style="dim", soft_wrap=True)
