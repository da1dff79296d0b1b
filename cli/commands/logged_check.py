"""`check --out`, which keeps a logbook as it goes."""

import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from pagedcheck.cli.commands import actions
from pagedcheck.cli.reports.report import Item, Report, save
from pagedcheck.execution.archive import digest_of
from pagedcheck.execution.logbook import (
    FORMAT,
    Logbook,
    ReportedFinding,
    key_of,
    logbook_path,
    read_logbook,
    write_logbook,
)
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import Campaign, Checkpoint, Progress
from pagedcheck.spec.errors import UsageError

MOST_SECONDS_LOST = 10
"""To a kill. A short campaign is saved more often."""


def check(pool: Pool, search: Search, folder: Path, progress: Progress) -> Report:
    """Only a budget in seconds goes on from the logbook: one in episodes must repeat itself."""
    path, is_timed = logbook_path(folder, search), search.seconds is not None
    with ExitStack() as stack:
        progress(f"Loading {pool.target.title}", 0)
        key, start, is_resumed = key_of(search, digest_of(pool.target)), None, False
        if is_timed:
            stack.enter_context(_lock(path))
            if path.exists():
                start, is_resumed = read_logbook(path).continued_by(key)
        tree = pool.target.tree
        place = tree and (tree.label, str(tree.root))
        logbook = Logbook(
            FORMAT, key, search.shard, place, pool.target.plugins, {}, start or Checkpoint()
        )
        logbook.started = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
        # Before vLLM loads, so that an earlier run's result never stands for one that fails to.
        write_logbook(path, logbook)
        campaign = Campaign(pool, search, start)
        logbook.lacks = dict(campaign.coverage.lacks)
        period, saved_at = min((search.seconds or 200) / 20, MOST_SECONDS_LOST), time.monotonic()

        def keep_up(description: str, done: float) -> None:
            nonlocal saved_at
            progress(description, done)
            fresh = [f for f in campaign.causes.findings if f not in logbook.checkpoint.findings]
            if is_timed and (fresh or time.monotonic() > saved_at + period):
                for finding in fresh:
                    save(finding, folder)
                logbook.checkpoint = campaign.checkpoint()
                write_logbook(path, logbook)
                saved_at = time.monotonic()

        result = campaign.run(keep_up)
        report = actions.report_of(pool, result, folder)
        logbook.checkpoint = campaign.checkpoint()
        if not report.was_interrupted:
            items = [item for item in report.items if isinstance(item, Item)]
            logbook.reported = [
                ReportedFinding(each.finding, str(each.path), each.journal, each.life)
                for each in items
            ]
        write_logbook(path, logbook)
    if start is not None:
        how = f"after {start.seconds:.0f} s" if is_resumed else "with its corpus and findings"
        report.remarks.append(("Went on", f"from {path}, {how}"))
    report.extra["resumed"] = is_resumed
    return report


def _lock(path: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise UsageError(
            f"Another campaign is running in {path.parent}. Give this one its own --out or --shard."
        ) from None
