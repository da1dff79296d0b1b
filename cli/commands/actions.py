"""What each command does, apart from reading its arguments. The pytest helpers use these too.

`kernel_actions` is imported only where it is needed: NumPy and Hypothesis would slow every start.
"""

import difflib
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from pagedcheck.adapters.planner.pins import parse
from pagedcheck.adapters.trees.loader import require_extra
from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.adapters.trees.releases import cache_dir, find_tree, is_release
from pagedcheck.cli.commands import replays
from pagedcheck.cli.reports.programs import program_for
from pagedcheck.cli.reports.report import AnyItem, Item, Report, save
from pagedcheck.execution.pool import Pool, default_jobs
from pagedcheck.properties.generate.pinning import required_by
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import Progress, SearchResult, run_campaign
from pagedcheck.properties.target import Target
from pagedcheck.simulator.life import life_of
from pagedcheck.spec.errors import CouldNotCheck, Unsupported, UsageError
from pagedcheck.spec.finding import Finding
from pagedcheck.spec.trace import AnyTrace, KernelTrace, Trace, load


def check_plugins(plugins: Plugins) -> None:
    """Bad input is refused before anything loads."""
    if plugins.translator and not plugins.connector:
        raise UsageError("--translator translates the metadata of a --connector. Name one.")
    if plugins.prefill_connector and (plugins.translator or not plugins.connector):
        raise UsageError("--prefill-connector needs the decode node's --connector, untranslated.")
    required_by(parse(plugins.settings))


def choose_target(
    vllm: str | None, plugins: Plugins, progress: Progress, mutant: str | None = None
) -> Target:
    check_plugins(plugins)
    if mutant is not None:
        _check_mutant(mutant, vllm)
    if vllm is not None:
        if is_release(vllm):
            require_extra()  # Before a long download, not after.
        return Target(find_tree(vllm, lambda text: progress(text, 0)), plugins)
    if plugins.scheduler_cls or plugins.connector:
        raise UsageError("--scheduler-cls and --connector plug into vLLM. Name one with --vllm.")
    if plugins.setup:
        raise UsageError("--setup prepares a plugin of vLLM. Name one with --vllm.")
    if plugins.settings:
        raise UsageError("--set pins a field of vLLM's config. Name a vLLM with --vllm.")
    return Target(None, plugins, mutant)


def _check_mutant(name: str, vllm: str | None) -> None:
    from pagedcheck.reference.mutants import MUTANTS

    if vllm is not None:
        raise UsageError("Give --vllm or --mutant, not both.")
    if name not in MUTANTS:
        close = ", ".join(difflib.get_close_matches(name, MUTANTS, 3, cutoff=0))
        raise UsageError(f"There is no mutant {name!r}. The closest names are {close}.")


def findings_folder(out: Path | None) -> Path:
    """Tried at once: a search must not run for minutes and then have nowhere to save."""
    folder = out or cache_dir() / "findings"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(
            f"Could not write to {folder}: {error.strerror}. Choose another folder with --out."
        ) from error
    return folder


def open_pool(target: Target, jobs: int | None, ray: str | None, progress: Progress) -> Pool:
    """On this machine, or on the cluster at the address `ray`."""
    if ray is None:
        return Pool(target, jobs or default_jobs())
    from pagedcheck.execution.cluster import Cluster

    progress(f"Joining the Ray cluster at {ray}", 0)
    cluster = Cluster(target, ray, jobs)
    progress(f"Workers on the cluster: {cluster.jobs}", 0)
    return cluster


def explain(pool: Pool, finding: Finding, path: Path) -> Item:
    """Play the trace again, this time with a journal."""
    outcome = pool.submit(Runner.play, finding.scenario, True).result()
    if not isinstance(outcome, Unsupported):
        for violation in outcome.violations:
            if violation.symptom == finding.violation.symptom:
                finding = replace(finding, violation=violation, episode=None)
                life = life_of(violation, outcome)
                return Item(finding, path, pool.target, outcome.journal, life)
    return Item(finding, path, pool.target)


def check(pool: Pool, search: Search, folder: Path, progress: Progress) -> Report:
    return report_of(pool, run_campaign(pool, search, progress), folder)


def check_with_machines(
    pool: Pool, search: Search, folder: Path, database: Path | None, progress: Progress
) -> Report:
    from pagedcheck.properties.machines.search import search_with_machines

    result = search_with_machines(pool, search, database, progress)
    result.problem = result.problem or result.coverage.shortfall
    report = report_of(pool, result, folder)
    for item in report.new:
        assert isinstance(item, Item)
        item.program = program_for(item.finding.scenario, pool.target)
    return report


def report_of(pool: Pool, result: SearchResult, folder: Path) -> Report:
    report = Report(pool.target.title, [], result.problem, result.coverage, result.seconds)
    report.was_interrupted = result.was_interrupted
    for finding in result.findings:
        add_finding(report, pool, finding, save(finding, folder))
    for known in result.known:
        add_finding(report, pool, *known)
    return report


def add_finding(report: Report, pool: Pool, finding: Finding, path: Path) -> None:
    item = report.unless_interrupted(explain, pool, finding, path)
    report.items.append(item or Item(finding, path, pool.target))


def pool_for(target: Target, traces: Iterable[AnyTrace]) -> Pool:
    """Kernel traces alone need no scheduler."""
    if target.tree is not None and all(isinstance(trace, KernelTrace) for trace in traces):
        return Pool(Target(target.tree, kernels=True, device=target.device))
    return Pool(target)


def replay(pool: Pool, traces: Mapping[Path, AnyTrace]) -> Report:
    of_kernels = {path: t for path, t in traces.items() if isinstance(t, KernelTrace)}
    scenarios = replays.scenarios_among(traces)
    own = pool.submit(Runner.own_invariants).result() if pool.target.plugins.invariants else ()
    futures = {path: pool.submit(Runner.play, t.scenario, True) for path, t in scenarios.items()}
    outcomes = ((path, future.result()) for path, future in futures.items())
    report = replays.outcomes_report(pool.target, scenarios, outcomes, own)
    if of_kernels:
        from pagedcheck.cli.commands import kernel_actions

        report.unless_interrupted(kernel_actions.replay, report, pool, of_kernels)
    return report


def _main_item(report: Report, trace: AnyTrace) -> AnyItem:
    """The violation that the trace was saved for, or else the first."""
    return next((i for i in report.items if i.invariant == trace.invariant), report.items[0])


def shrink(pool: Pool, path: Path, trace: AnyTrace, folder: Path) -> Report:
    report = replay(pool, {path: trace})
    with report.until_interrupted():
        if isinstance(trace, KernelTrace):
            from pagedcheck.cli.commands import kernel_actions

            kernel_actions.shrink(report, pool, folder)
        elif report.items:
            symptom = _main_item(report, trace).finding.violation.symptom
            finding = pool.submit(Runner.shrink, trace.scenario, symptom).result()
            if finding is not None:
                report.items = [explain(pool, finding, save(finding, folder))]
    return report


def exportable(path: Path) -> Trace:
    if isinstance(trace := load(path), KernelTrace):
        raise CouldNotCheck(
            f"No test can be exported: {path} is a kernel trace. To keep it as a regression test,"
            " put it in a folder for pagedcheck.trace_tests."
        )
    return trace


def name_invariant(pool: Pool, path: Path, trace: Trace) -> Trace:
    report = replay(pool, {path: trace})
    if not report.items:
        raise CouldNotCheck(report.problem or f"{path} breaks nothing on {pool.target.title}.")
    return replace(trace, invariant=_main_item(report, trace).finding.violation.invariant)


def export(path: Path, trace: Trace, folder: Path) -> Report:
    from pagedcheck.cli.export.render import write_test

    if trace.invariant is None:
        raise UsageError(f'{path} names no "invariant". Add one, or give --vllm to find out.')
    test = folder / f"test_{re.sub(r'[^A-Za-z0-9]+', '_', path.stem)}.py"
    return Report("export", written=test, helper=write_test(test, trace, trace.invariant))
