"""`merge`, which joins the logbooks of several machines into one report."""

from collections.abc import Iterator
from pathlib import Path

from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.cli.reports.report import Item, Report, save
from pagedcheck.execution.archive import digest_of
from pagedcheck.execution.logbook import SUFFIX, Logbook, ReportedFinding, read_logbook
from pagedcheck.properties.search.causes import distinct
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import UsageError


def merge_logbooks(paths: list[Path], folder: Path, tree: Tree | None = None) -> Report:
    logbooks = _read_all(paths)
    if tree is not None:
        _require_tree(logbooks, tree)
    first = next(iter(logbooks.values()))
    coverage = Coverage(first.key.features, max((b.lacks for b in logbooks.values()), key=len))
    reported: list[ReportedFinding] = []
    for logbook in logbooks.values():
        coverage.total.add(logbook.checkpoint.total)
        reported += logbook.reported or [
            ReportedFinding(finding, "") for finding in logbook.checkpoint.findings
        ]
    report = Report(first.target.title, coverage=coverage)
    for finding in distinct([each.finding for each in reported]):
        source = next(each for each in reported if each.finding is finding)
        path = save(finding, folder) if finding.status == "new" else Path(source.path)
        report.items.append(Item(finding, path, first.target, source.journal, source.life))
    report.seconds = sum(logbook.checkpoint.seconds for logbook in logbooks.values())
    report.problem = " ".join(_gaps(logbooks)) or coverage.shortfall
    report.extra["shards"] = len(logbooks)
    report.remarks += [("Merged", f"{path}: {_origin(book)}") for path, book in logbooks.items()]
    return report


def _origin(logbook: Logbook) -> str:
    when = logbook.started or "on an unknown date"
    return f"{logbook.target.title}, seed {logbook.key.seed}, shard {logbook.shard}, begun {when}"


def _require_tree(logbooks: dict[Path, Logbook], tree: Tree) -> None:
    path, first = next(iter(logbooks.items()))  # They all checked the same code.
    if first.key.code != digest_of(Target(tree, first.plugins)):
        raise UsageError(
            f"{path} ({_origin(first)}) checked other code than {tree.label} has now, or with"
            " another build of pagedcheck."
        )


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
    return dict(sorted(logbooks.items(), key=lambda item: (item[1].key.seed, item[1].shard)))


def _clash(one: Logbook, other: Logbook) -> str | None:
    if one.key.code != other.key.code:
        return "checked different code, or with different builds of pagedcheck"
    if one.key.features != other.key.features:
        return "searched different features"
    if one.key.seed != other.key.seed:
        return None  # Two campaigns, with no episode in common.
    if one.shard == other.shard:
        return f"are both shard {one.shard} of seed {one.key.seed}"
    if one.shard.total != other.shard.total or one.key.episodes != other.key.episodes:
        return "split the same seed in different ways"
    return None


def _gaps(logbooks: dict[Path, Logbook]) -> Iterator[str]:
    """Why the parts do not add up to a pass."""
    for path, logbook in logbooks.items():
        if logbook.reported is None:
            yield f"The campaign of {path} has not ended."
        elif logbook.checkpoint.problem:
            yield f"{path}: {logbook.checkpoint.problem}"
    for seed, total in sorted({(b.key.seed, b.shard.total) for b in logbooks.values()}):
        present = {b.shard.number for b in logbooks.values() if b.key.seed == seed}
        if len(present) < total:
            absent = next(number for number in range(1, total + 1) if number not in present)
            more = total - len(present) - 1
            yield f"Shard {absent}/{total} is missing{f', and {more} more' * bool(more)}."
