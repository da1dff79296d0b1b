"""A report as a pull-request comment."""

import re
import textwrap

from pagedcheck.cli.reports.report import AnyItem, Item, KernelItem, Report, printable

MAX_CHARACTERS = 60_000
"""GitHub refuses a comment of more than 65,536."""


def render(report: Report) -> str:
    head = [f"### pagedcheck: {report.word}", _code(report.conclusion)]
    if report.problem:
        head.append(_code(printable(report.problem)))
    if report.advice:
        head.append(_fenced("\n".join(report.advice)))
    tail = []
    for key, entries in report.listed.items():
        lines = [printable(f"{e.result:<12}{e.name}  {e.detail}").rstrip() for e in entries]
        tail.append(_folded(f"{len(lines)} {key.replace('_', ' ')}", _fenced("\n".join(lines))))
    if report.others:
        lines = [f"- {item.finding.status}: {_code(item.headline)}" for item in report.others]
        tail.append(_folded(f"{len(lines)} findings that are not new", "\n".join(lines[:100])))
    if report.notes:
        notes = "\n".join(f"{label}: {text}" for label, text in report.notes[:60])
        tail.append(_folded("What was explored, and what was not", _fenced(notes)))
    room, body = MAX_CHARACTERS - sum(map(len, head + tail)), []
    for item in report.new:
        section = _finding(item)
        room -= len(section)
        body.append(section if room > 0 else f"- Also new: {_code(item.headline)}")
    return "\n\n".join(head + body + tail) + "\n"


def _history(item: Item) -> str:
    parts = [
        *map(printable, item.evidence),
        _table(("When", "Request", "What", "Blocks"), *item.rows),
    ]
    if item.life_rows:
        header = "When", printable(f"Life of {item.life.subject}"), "Where"
        parts.append(_table(header, *item.life_rows))
    return "\n\n".join(parts)


def _table(*rows: tuple[str, ...]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _finding(item: AnyItem) -> str:
    if isinstance(item, KernelItem):
        table, commands = item.inputs, []
    else:
        table = _history(item)
        commands = [f"# {name} node\n{command}" for name, command in item.serve.items()]
    shell = "\n".join([*commands, item.replay_command])
    details = f"{_fenced(shell, 'sh')}\n\n{_fenced(item.trace_text, 'json')}"
    return "\n\n".join(
        [
            f"#### New: {_code(item.headline)}",
            f"{item.claim} The fault is the **{item.finding.violation.culprit}**'s.".strip(),
            _fenced("\n".join([*textwrap.wrap(item.message, 100), "", table])),
            _folded("Flags, replay command and trace", details),
        ]
    )


# Inside code nothing is a link, a mention or a tag, so all text that isn't ours goes there.


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _code(text: str) -> str:
    ticks = "`" * (_longest_backticks(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(_longest_backticks(text) + 1, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"
