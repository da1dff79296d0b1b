"""`check --out`, which keeps a logbook, and `merge`, which joins those of several machines."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pagedcheck.cli import actions
from pagedcheck.cli.report import Item, Report, save
from pagedcheck.properties.budget import Search
from pagedcheck.properties.campaign import Campaign, Progress
from pagedcheck.properties.causes import distinct
from pagedcheck.properties.coverage import Coverage
from pagedcheck.properties.logbook import (
    FORMAT,
    SUFFIX,
    Logbook,
    Told,
    brief_of,
    logbook_path,
    read_logbook,
    write_logbook,
)
from pagedcheck.properties.parcel import digest_of
from pagedcheck.properties.pool import Pool
from pagedcheck.spec.errors import UsageError

MOST_SECONDS_LOST = 10
"""To a kill. A short campaign is saved more often."""


def check(pool: Pool, search: Search, folder: Path, progress: Progress) -> Report:
    """Only a budget in seconds goes on from the logbook: one in episodes must repeat itself."""
    path, is_timed = logbook_path(folder, search), search.seconds is not None
    with ExitStack() as stack:
        progress(f"Loading {pool.target.title}", 0)
        brief, start, is_resumed = brief_of(search, digest_of(pool.target)), None, False
        if is_timed:
            stack.enter_context(_only_writer_of(path))
            if path.exists():
                start, is_resumed = read_logbook(path).continued_by(brief)
        campaign, tree = Campaign(pool, search, start), pool.target.tree
        logbook = Logbook(
            FORMAT,
            brief,
            search.shard,
            tree and (tree.label, str(tree.root)),
            pool.target.plugins,
            dict(campaign.coverage.lacks),
            campaign.checkpoint(),
        )
        # At once, so that an earlier run's result never stands for this one.
        write_logbook(path, logbook)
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
        if not result.was_interrupted:
            items = [item for item in report.items if isinstance(item, Item)]
            logbook.told = [Told(item.finding, str(item.path), item.journal) for item in items]
        write_logbook(path, logbook)
    if start is not None:
        how = f"after {start.seconds:.0f} s" if is_resumed else "with its corpus and findings"
        report.remarks.append(("Went on", f"from {path}, {how}"))
    report.extra["resumed"] = is_resumed
    return report


@contextmanager
def _only_writer_of(path: Path) -> Iterator[None]:
    lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(
            f"Another campaign is running in {path.parent}. Give this one its own --out or --shard."
        ) from None
    try:
        yield
    finally:
        lock.release()


def merge(paths: list[Path], folder: Path) -> Report:
    logbooks = _read_all(paths)
    first = next(iter(logbooks.values()))
    coverage = Coverage(first.brief.features, first.lacks)
    told: list[Told] = []
    for logbook in logbooks.values():
        coverage.total.add(logbook.checkpoint.total)
        told += logbook.told or [Told(finding, "") for finding in logbook.checkpoint.findings]
    report = Report(first.target.title, coverage=coverage)
    for finding in distinct([each.finding for each in told]):
        source = next(each for each in told if each.finding is finding)
        path = save(finding, folder) if finding.status == "new" else Path(source.path)
        report.items.append(Item(finding, path, first.target, source.journal))
    report.seconds = sum(logbook.checkpoint.seconds for logbook in logbooks.values())
    report.problem = " ".join(_gaps(logbooks)) or coverage.shortfall
    report.extra["shards"] = len(logbooks)
    return report


def _read_all(paths: list[Path]) -> dict[Path, Logbook]:
    logbooks: dict[Path, Logbook] = {}
    for given in paths:
        files = sorted(given.rglob(f"*{SUFFIX}")) if given.is_dir() else [given]
        if not files:
            raise UsageError(f"{given} has no {SUFFIX} file. Give the --out folder of a check.")
        for path in files:
            if not any(path.resolve() == other.resolve() for other in logbooks):
                logbook = read_logbook(path)
                for other_path, other in logbooks.items():
                    if clash := _clash(logbook, other):
                        raise UsageError(f"{other_path} and {path} {clash}.")
                logbooks[path] = logbook
    return dict(sorted(logbooks.items(), key=lambda item: (item[1].brief.seed, item[1].shard)))


def _clash(one: Logbook, other: Logbook) -> str | None:
    if one.brief.code != other.brief.code:
        return "checked different code, or with different builds of pagedcheck"
    if one.brief.features != other.brief.features:
        return "searched different features"
    if one.brief.seed != other.brief.seed:
        return None  # Two campaigns, with no episode in common.
    if one.shard == other.shard:
        return f"are both shard {one.shard} of seed {one.brief.seed}"
    if one.shard.total != other.shard.total or one.brief.episodes != other.brief.episodes:
        return "split the same seed in different ways"
    return None


def _gaps(logbooks: dict[Path, Logbook]) -> Iterator[str]:
    """Why the parts do not add up to a pass."""
    for path, logbook in logbooks.items():
        if logbook.told is None:
            yield f"The campaign of {path} has not ended."
        elif logbook.checkpoint.problem:
            yield f"{path}: {logbook.checkpoint.problem}"
    for seed, total in sorted({(b.brief.seed, b.shard.total) for b in logbooks.values()}):
        present = {b.shard.number for b in logbooks.values() if b.brief.seed == seed}
        if len(present) < total:
            absent = next(number for number in range(1, total + 1) if number not in present)
            more = total - len(present) - 1
            yield f"Shard {absent}/{total} is missing{f', and {more} more' * bool(more)}."
