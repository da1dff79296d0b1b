"""The reports in an `--out` folder, which other runs may have used or be using."""

from contextlib import suppress
from pathlib import Path

from pagedcheck.cli.reports.report import Report
from pagedcheck.spec.files import write_whole, writing

MARKDOWN, JUNIT = "report.md", "junit.xml"


def forget_reports(folder: Path) -> None:
    """A run that is killed, or has no room, must not leave an earlier pass standing as its own."""
    for name in (MARKDOWN, JUNIT):
        with suppress(OSError):  # Writing to the folder will say what is wrong with it.
            (folder / name).unlink()


def write_reports(report: Report, folder: Path) -> None:
    from filelock import FileLock

    from pagedcheck.cli.reports import html, junit, markdown

    pages: dict[str, str] = {}
    for item in report.items:
        name = item.path.stem
        while f"{name}.html" in pages:  # One trace can break several invariants.
            name += "+"
        pages[f"{name}.html"] = html.render(item)
    pages |= {MARKDOWN: markdown.render(report), JUNIT: junit.render(report)}
    lock = folder / ".reports.lock"
    with writing(folder), FileLock(lock):  # So that both summaries are of one run.
        try:
            for name, text in pages.items():
                write_whole(folder / name, text)
        except BaseException:
            forget_reports(folder)
            raise
        finally:
            lock.unlink(missing_ok=True)  # A run that waits for it then makes its own.
