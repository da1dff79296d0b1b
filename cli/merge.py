"""`merge`, which joins the logbooks of several machines into one report."""

from collections.abc import Iterator
from pathlib import Path

from pagedcheck.cli.report import Item, Report, save
from pagedcheck.properties.causes import distinct
from pagedcheck.properties.coverage import Coverage
from pagedcheck.properties.logbook import SUFFIX, Logbook, Told, read_logbook
from pagedcheck.spec.errors import UsageError


def merge_logbooks(paths: list[Path], folder: Path) -> Report:
    logbooks = _read_all(paths)
    first = next(iter(logbooks.values()))
    coverage = Coverage(first.brief.features, max((b.lacks for b in logbooks.values()), key=len))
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
