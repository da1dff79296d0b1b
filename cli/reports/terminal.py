"""Reports and progress on a terminal."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pagedcheck.cli.reports.notes import DETAILS
from pagedcheck.cli.reports.report import AnyItem, Item, KernelItem, Report, printable

if TYPE_CHECKING:
    from pagedcheck.properties.search import campaign

_COLOURS = {"holds": "bold green", "violated": "bold red", "could-not-check": "bold yellow"}
_MAX_NOTES_OF_A_KIND = 12
# What fits on one screen, of a search's report:
_BRIEF_NOTES, _BRIEF_ROWS, _BRIEF_LIFE, _BRIEF_OTHERS = 3, 8, 5, 3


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
    show(report, text, verbose=True)
    return text.getvalue()


def show(report: Report, file: TextIO | None = None, verbose: bool = False) -> None:
    """Only a search is cut short. The other commands print what they were asked about."""
    out = console(file)
    if report.written is not None:
        for path in (report.written, report.helper):
            out.print(f"Wrote {printable(path)}", soft_wrap=True)
        return
    if report.text:
        out.print("\n".join(map(printable, report.text.splitlines())), end="\n\n")
    is_brief = report.coverage is not None and not verbose
    entries = [each for each in report.checked if each.failed or each.undecided or not is_brief]
    for entry in entries:
        style = "bold red" if entry.failed else "yellow" if entry.undecided else ""
        out.print(f"{entry.result:<12}{printable(entry.name)}", style=style, soft_wrap=True)
        for line in entry.detail.splitlines():
            out.print(f"{'':<12}{printable(line)}", style="dim", soft_wrap=True)
    if entries and report.items:
        out.print()
    _show_findings(out, report, is_brief)
    for path in report.passed:
        out.print(f"{'holds':<9}{printable(path)}", soft_wrap=True)
    _show_notes(out, report, is_brief)
    for line in report.advice:
        out.print(line, style="yellow", soft_wrap=True)
    if report.problem:
        out.print(printable(report.problem), soft_wrap=True)
    out.print(report.conclusion, style=_COLOURS[report.verdict], soft_wrap=True)


def _show_findings(out: Console, report: Report, is_brief: bool) -> None:
    explained = report.new[: 1 if is_brief else None]
    for item in explained:
        _show_finding(out, item, is_brief)
    rest = report.new[len(explained) :] + report.others
    if is_brief:
        rest = [item for item in rest if item.finding.status in ("new", "fixed")][:_BRIEF_OTHERS]
    for item in rest:
        name = f": {printable(item.defect)}" if item.defect else ""
        out.print(f"{item.finding.status:<9}{item.headline}{name}", soft_wrap=True)
        if not is_brief:
            for text in (item.path, *(item.evidence if isinstance(item, Item) else ())):
                out.print(f"{'':<9}{printable(text)}", style="dim", soft_wrap=True)


def _show_notes(out: Console, report: Report, is_brief: bool) -> None:
    notes = [(label, text) for label, text in report.notes if not (is_brief and label in DETAILS)]
    if is_brief and report.new:  # What a search that has failed left out is of little interest.
        notes = [(label, text) for label, text in notes if label != "Not checked"]
    most, where = (_BRIEF_NOTES, "--verbose") if is_brief else (_MAX_NOTES_OF_A_KIND, "--json")
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label in dict.fromkeys(label for label, _ in notes):
        texts = [text for other, text in notes if other == label]
        if len(texts) > most + 1:
            texts[most:] = [f"and {len(texts) - most} more, which {where} lists"]
        table.add_row(label, "\n".join(texts))
    if is_brief and (report.items or len(notes) < len(report.notes)):
        table.add_row("More", "--verbose prints every finding and count")
    if table.rows:
        if not is_brief:
            out.print()
        _print_trimmed(out, table)
    out.print()


def _print_trimmed(out: Console, block: RenderableType) -> None:
    """Without the spaces that pad each line, which would end up in pasted text."""
    for segments in out.render_lines(block):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line, soft_wrap=True)


def _indented(out: Console, text: str, style: str = "") -> None:
    _print_trimmed(out, Padding(Text(text, style), (0, 0, 0, 2)))


def _show_finding(out: Console, item: AnyItem, is_brief: bool) -> None:
    out.print(item.headline, style="bold red", soft_wrap=True)
    if item.claim and not is_brief:
        _indented(out, item.claim, "dim")
    _indented(out, f"{item.message} The fault is the {item.finding.violation.culprit}'s.")
    if isinstance(item, KernelItem):
        out.print()
        _print_trimmed(out, Padding(Text(item.inputs), (0, 0, 1, 4)))
    else:
        _show_history(out, item, is_brief)
        if item.program:  # Not indented, so that it can be pasted.
            out.print(f"{item.program}\n", soft_wrap=True)
    out.print(f"  Replay: {item.replay_command}\n", soft_wrap=True)


def _show_history(out: Console, item: Item, is_brief: bool) -> None:
    if item.evidence:
        _indented(out, printable(" ".join(item.evidence)))
    steps = ("When", "Request", "What", "Blocks")
    _show_table(out, steps, item.rows, _BRIEF_ROWS if is_brief else None)
    life = ("When", printable(f"Life of {item.life.subject}"), "Where")
    _show_table(out, life, item.life_rows, _BRIEF_LIFE if is_brief else None)
    out.print()
    for name, command in () if is_brief else item.serve.items():
        label = {"main": "D", "prefill": "P"}[name] if len(item.serve) > 1 else "Flags"
        out.print(f"  {label}: {command}", style="dim", soft_wrap=True)


def _show_table(
    out: Console, header: Sequence[str], rows: Sequence[Sequence[str]], most: int | None
) -> None:
    if most is not None and len(rows) > most:
        rows = [("...",), *rows[1 - most :]]
    if rows:
        table = Table(box=None, padding=(0, 1), header_style="bold underline")
        for title in header:
            table.add_column(title, overflow="fold", no_wrap=title == "When")
        for row in rows:
            table.add_row(*row)
        out.print()
        _print_trimmed(out, Padding(table, (0, 0, 0, 1)))
