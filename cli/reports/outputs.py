"""The reports in an `--out` folder, which other runs may have used or be using."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pagedcheck.cli.reports.report import Report
from pagedcheck.spec.trace import write_whole

MARKDOWN, JUNIT = "report.md", "junit.xml"


def forget_reports(folder: Path) -> None:
    """A run that is killed, or has no room, must not leave an earlier pass standing as its own."""
    with _alone_in(folder):
        _remove_summaries(folder)


def write_reports(report: Report, folder: Path) -> None:
    from pagedcheck.cli.reports import html, junit, markdown

    pages: dict[str, str] = {}
    for item in report.items:
        name = item.path.stem
        while f"{name}.html" in pages:  # One trace can break several invariants.
            name += "+"
        pages[f"{name}.html"] = html.render(item)
    pages |= {MARKDOWN: markdown.render(report), JUNIT: junit.render(report)}
    with _alone_in(folder):
        try:
            for name, text in pages.items():
                write_whole(folder / name, text)
        except BaseException:
            _remove_summaries(folder)
            raise


def _remove_summaries(folder: Path) -> None:
    for name in (MARKDOWN, JUNIT):
        with suppress(OSError):  # Writing to the folder will say what is wrong with it.
            (folder / name).unlink()


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """So that both summaries are of one run. Where folders can't be locked, each is still whole."""
    with ExitStack() as stack:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
