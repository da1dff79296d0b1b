"""Ready-made pytest tests. Assign one to a name that starts with `test_`."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.cli.commands import actions
from pagedcheck.cli.pytest_plugin import NIGHTLY, OpenPool
from pagedcheck.cli.reports import terminal
from pagedcheck.cli.reports.report import Report
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.known import read_known
from pagedcheck.spec.errors import CouldNotCheck, UsageError
from pagedcheck.spec.features import parse_features
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.trace import load, trace_paths

Test = Callable[..., None]


class KnownDefect(AssertionError):
    """The only failure that a known trace is expected to have."""


def search_tests(
    vllm: str = "installed",
    *,
    known: str | Path | None = None,
    features: Iterable[str] | None = None,
    seed: int = 0,
    episodes: int = 1000,
    campaigns: int = 2,
    examples: int = 100,
    scheduler_cls: str | None = None,
    connector: str | None = None,
    prefill_connector: str | None = None,
    setup: str | None = None,
    translator: str | None = None,
    invariants: Iterable[type[Invariant] | str] = (),
) -> Test:
    """One test for each campaign of `episodes` episodes, and one that runs `examples` examples
    of the Hypothesis state machines. A test fails on any finding that `known` does not explain.

    `--hypothesis-profile=nightly` adds a fresh number to each seed, and multiplies the budgets.
    """
    plugins = _plugins(scheduler_cls, connector, translator, invariants, prefill_connector, setup)
    if min(campaigns, examples) < 0 or not (campaigns or examples) or (campaigns and episodes < 1):
        budgets = f"{campaigns=}, {episodes=} and {examples=}"
        raise UsageError(f"With {budgets}, a test of search_tests would check nothing.")
    chosen = None if features is None else parse_features(features)
    cases = [pytest.param(seed + n, id=f"seed-{seed + n}") for n in range(campaigns)]
    cases += [pytest.param(None, id="hypothesis")] if examples else []

    @pytest.mark.parametrize("campaign", cases)
    def test(
        campaign: int | None, _pagedcheck_pools: OpenPool, request: pytest.FixtureRequest
    ) -> None:
        nightly = request.config.stash.get(NIGHTLY, None)
        offset, effort = (nightly.seed, nightly.effort) if nightly else (0, 1)
        with _errors_as_failures():
            traces = read_known(None if known is None else Path(known))
            pool, folder = _pagedcheck_pools(vllm, plugins), actions.findings_folder(None)
            budget, base = (examples, seed) if campaign is None else (episodes, campaign)
            search = Search(budget * effort, features=chosen, seed=base + offset, known=traces)
            if campaign is None:
                # Hypothesis can't tell one test's machines from another's.
                name = hashlib.sha256(request.node.nodeid.encode()).hexdigest()[:16]
                database = nightly.folder / "pagedcheck" / name if nightly else None
                report = _hypothesis(pool, search, folder, database)
            else:
                report = actions.check(pool, search, folder, lambda *_: None)
        if nightly:
            report.remarks.append(("To repeat", nightly.options))
        _require_pass(report)

    return test


def _hypothesis(pool: Pool, search: Search, folder: Path, database: Path | None) -> Report:
    report = actions.check_with_machines(pool, search, folder, database, lambda *_: None)
    # A hundred examples can't reach every feature, but they must reach those that were named.
    coverage = report.coverage
    if coverage and coverage.total.steps and not (search.features or coverage.moved):
        report.problem = None if report.problem == coverage.shortfall else report.problem
    return report


def trace_tests(
    folder: str | Path,
    vllm: str = "installed",
    *,
    known: bool = False,
    scheduler_cls: str | None = None,
    connector: str | None = None,
    prefill_connector: str | None = None,
    setup: str | None = None,
    translator: str | None = None,
    invariants: Iterable[type[Invariant] | str] = (),
) -> Test:
    """One test for each trace under `folder`, which must hold. With `known`, each is an open
    defect: a strict xfail, which tells you when it has been fixed.
    """
    plugins, root = (
        _plugins(scheduler_cls, connector, translator, invariants, prefill_connector, setup),
        Path(folder),
    )
    paths = trace_paths(root) if root.is_dir() else []
    if not paths:
        raise UsageError(f"There is no .json trace in {root}.")
    expected = pytest.mark.xfail(reason="a known defect", raises=KnownDefect, strict=True)
    cases = [
        pytest.param(path, id=path.relative_to(root).as_posix(), marks=[expected] if known else [])
        for path in paths
    ]

    @pytest.mark.parametrize("path", cases)
    def test(path: Path, _pagedcheck_pools: OpenPool) -> None:
        with _errors_as_failures():
            trace = load(path)
            report = actions.replay(_pagedcheck_pools(vllm, plugins), {path: trace})
        broken = [item.finding.violation.invariant for item in report.items]
        if known and broken and trace.invariant in (None, *broken):
            raise KnownDefect(report.items[0].headline)
        _require_pass(report)

    return test


def _plugins(
    scheduler_cls: str | None,
    connector: str | None,
    translator: str | None,
    invariants: Iterable[type[Invariant] | str],
    prefill_connector: str | None,
    setup: str | None,
) -> Plugins:
    # The server is another process, and loads each class again from its file.
    names = (
        item if isinstance(item, str) else f"{inspect.getfile(item)}:{item.__qualname__}"
        for item in invariants
    )
    return Plugins(scheduler_cls, connector, translator, tuple(names), (), prefill_connector, setup)


@contextmanager
def _errors_as_failures() -> Iterator[None]:
    try:
        yield
    except (UsageError, CouldNotCheck) as error:
        raise pytest.fail.Exception(f"pagedcheck: {error}", pytrace=False) from None


def _require_pass(report: Report) -> None:
    if report.was_interrupted:
        raise KeyboardInterrupt  # It was meant for the whole run of pytest.
    if report.verdict != "holds":
        pytest.fail(terminal.as_text(report), pytrace=False)
