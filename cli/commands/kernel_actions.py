"""The kernels' share of each command."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from pagedcheck.cli.reports.report import KernelItem, Report, save
from pagedcheck.execution.pool import Pool
from pagedcheck.kernels.differential import CPU_ONLY_INVARIANTS, KernelTest
from pagedcheck.kernels.families import TESTS
from pagedcheck.properties.engine_checks.cases import CASES
from pagedcheck.properties.gate.kernels import run_kernel_gate
from pagedcheck.properties.kernel_runner import KernelRunner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import Progress
from pagedcheck.properties.search.kernel_ir import start_ir_checks
from pagedcheck.properties.search.kernels import KernelResult, named_test, run_kernel_tests
from pagedcheck.spec.checked import Checked, Result
from pagedcheck.spec.errors import CouldNotCheck, Unsupported, UsageError
from pagedcheck.spec.finding import Cause, KernelFinding, Symptom
from pagedcheck.spec.trace import KernelTrace

Traces = Mapping[Path, KernelTrace]


def validate(traces: Traces) -> None:
    for path, trace in traces.items():
        try:
            wanted = named_test(trace.test).takes
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error
        if not isinstance(trace.case, wanted):
            tag = wanted.__struct_config__.tag
            raise UsageError(f"{path}: the test {trace.test!r} takes a case of type {tag!r}.")


def compare(
    pool: Pool,
    tests: Collection[KernelTest],
    effort: float,
    seed: int,
    known: Traces,
    folder: Path,
    progress: Progress,
) -> Report:
    validate(known)
    report = Report(pool.target.title)
    excused = _still_open(pool, known, {test.name for test in tests})
    result = run_kernel_tests(pool, tests, effort, seed, progress)
    report.was_interrupted = result.was_interrupted
    new = [found for found in result.findings if found.violation.symptom not in excused]
    for found, shrinking in [(each, pool.submit(KernelRunner.shrink, each)) for each in new]:
        progress("Shrinking", 0)
        small = report.unless_interrupted(shrinking.result) or found
        report.items.append(KernelItem(small, save(small, folder), pool.target, result.where))
    for found in result.findings:
        if entry := excused.get(found.violation.symptom):
            report.items.append(KernelItem(*entry, pool.target, result.where))
    _list_results(report, result)
    if not (report.listed["kernels"] or report.listed.get("checks") or report.was_interrupted):
        report.add_problem("This vLLM has none of the kernels that were asked for.")
    return report


def start_whole_tree_checks(pool: Pool) -> Callable[[], list[Checked]]:
    """The whole engine, the warm-up, and the kernels' IR. They are the longest tasks, so they go
    first. Returns what waits for them.
    """
    engine, ir = pool.submit(KernelRunner.check_engine, CASES), start_ir_checks(pool)
    return lambda: [*engine.result(), *ir()]


def add_checks(report: Report, entries: list[Checked]) -> None:
    for entry in entries:
        is_theorem = entry.result in ("proved", "refuted", "unknown")
        report.listed.setdefault("theorems" if is_theorem else "checks", []).append(entry)
    report.failures += [entry for entry in entries if entry.result == "differs"]
    if undecided := [e.name for e in entries if e.undecided and not e.fields.get("absent")]:
        report.add_problem(f"No answer for: {'; '.join(undecided)}.")


def _still_open(
    pool: Pool, known: Traces, tests: Collection[str]
) -> dict[Symptom, tuple[KernelFinding, Path]]:
    """Each trace is replayed, so one that is fixed hides nothing."""
    still_open = {}
    for path, trace in known.items():
        if trace.test in tests and (found := _failure(pool, trace)):
            still_open[found.violation.symptom] = replace(found, status="known"), path
    return still_open


def _failure(pool: Pool, trace: KernelTrace) -> KernelFinding | None:
    """None unless the trace breaks the invariant that it was saved for."""
    found = pool.submit(KernelRunner.finding, trace.test, trace.case).result()
    return found if found and trace.invariant in (None, found.violation.invariant) else None


def _say_where(report: Report, where: str) -> None:
    report.remarks.append(("Kernels ran on", where))
    report.extra["ran_on"] = where


def _list_results(report: Report, result: KernelResult) -> None:
    checks, skipped = [], []
    tests_of: dict[str, list[str]] = {}
    for name, tally in result.tallies.items():
        if tally.problem or tally.absence:
            fields = {"absent": not tally.problem}
            reason = tally.problem or tally.absence or ""
            skipped.append(Checked(name, "not-checked", reason, fields))
        if tally.problem and not tally.failing:
            continue
        if not TESTS[name].is_composite:
            for kernel in tally.launched:
                tests_of.setdefault(kernel, []).append(name)
        elif tally.cases:
            verdict: Result = "differs" if tally.failing else "agrees"
            checks.append(Checked(name, verdict, fields={"cases": tally.cases}))
    kernels = [_kernel_entry(kernel, names, result) for kernel, names in tests_of.items()]
    report.listed["kernels"] = kernels
    report.listed |= {k: v for k, v in (("checks", checks), ("kernels_not_checked", skipped)) if v}

    _say_where(report, result.where)
    interpreted = {k: lack for t in result.tallies.values() for k, lack in t.interpreted.items()}
    for kernel, lack in interpreted.items():
        report.remarks.append(("Interpreted", f"{kernel}, since it has {lack}"))
    report.extra["interpreted"] = interpreted
    cases = sum(tally.cases for tally in result.tallies.values())
    report.remarks.append(("Compared", f"kernels {len(kernels)}, cases {cases:,}"))
    report.extra["cases"] = cases
    if result.situations:
        reached = ", ".join(f"{name} {n}" for name, n in sorted(result.situations.items()))
        report.remarks.append(("Scenario steps", reached))
        # In the gate, the scheduler's search has a key of this name already.
        report.extra |= {} if report.coverage else {"situations": dict(result.situations)}
    report.add_problem(result.problem)


def _kernel_entry(kernel: str, tests: list[str], result: KernelResult) -> Checked:
    tallies = [result.tallies[name] for name in tests]
    fields = {"tests": tests, "cases": sum(tally.launched[kernel] for tally in tallies)}
    charges = [
        f"{invariant} ({signature})"
        + (f" in one of {len(suspects)} kernels that run together" if suspects[1:] else "")
        for tally in tallies
        for (invariant, signature), suspects in tally.suspects.items()
        if kernel in suspects
    ]
    return Checked(kernel, "differs" if charges else "agrees", "; ".join(charges), fields)


def gate(
    report: Report,
    base: Pool,
    head: Pool,
    tests: list[KernelTest],
    search: Search,
    known: Traces,
    declared: Collection[Cause],
    folder: Path,
    progress: Progress,
) -> None:
    """Adds to the scheduler's report. `tests` are those of the kernels whose files changed."""
    names = [test.name for test in tests]
    try:
        # As for scenarios: of the traces that only head fails, that of a listed defect is a
        # regression, and a user's own accepts its finding.
        gained = {
            path: found
            for path, trace in known.items()
            if trace.test in names and (found := _failure(head, trace))
            if not _failure(base, trace)
        }
        accepted = {cause.symptom for cause in declared}
        accepted |= {f.violation.symptom for path, f in gained.items() if not known[path].is_listed}
        regressions = {
            finding.violation.symptom: replace(finding, status="new")
            for path, finding in gained.items()
            if known[path].is_listed
        }
        findings: list[KernelFinding]
        if search.fail_fast and regressions.keys() - accepted:
            result, findings = KernelResult(head.submit(KernelRunner.where).result()), []
        else:
            result, findings = run_kernel_gate(base, head, tests, search.seed, progress)
    except CouldNotCheck as error:  # What the scheduler's search found still stands.
        report.add_problem(f"The change touches kernels, which could not be run. {error}")
        return
    shown = {finding.violation.symptom for finding in findings if finding.status == "new"}
    findings += [finding for symptom, finding in regressions.items() if symptom not in shown]
    for finding in findings:
        if finding.status == "new" and finding.violation.symptom in accepted:
            finding = replace(finding, status="known")
        target = base.target if finding.status == "fixed" else head.target
        report.items.append(KernelItem(finding, save(finding, folder), target, result.where))
    _list_results(report, result)


def replay(report: Report, pool: Pool, traces: Traces) -> None:
    validate(traces)
    if pool.target.tree is None:
        [first, *others] = traces
        count = f"{len(traces)} of the traces are" if others else f"{first} is"
        report.add_problem(f"{count} for a kernel, and the reference has none. Name a --vllm.")
        return
    where = pool.submit(KernelRunner.where).result()
    _say_where(report, where)
    unchecked = () if pool.target.device == "cpu" else CPU_ONLY_INVARIANTS
    futures = {path: pool.submit(KernelRunner.play, t.test, t.case) for path, t in traces.items()}
    for path, future in futures.items():
        if isinstance(outcome := future.result(), Unsupported):
            report.add_problem(f"{path} can't run here: {outcome}.")
        elif outcome.violation is None and (name := traces[path].invariant) in unchecked:
            report.add_problem(f"{path} is for {name}, which is checked only with --device cpu.")
        elif outcome.violation is None:
            report.passed.append(path)
        else:
            finding = KernelFinding(traces[path].test, traces[path].case, outcome.violation)
            report.items.append(KernelItem(finding, path, pool.target, where))


def shrink(report: Report, pool: Pool, folder: Path) -> None:
    """Replaces the findings of a replay."""
    for item in report.items:
        if isinstance(item, KernelItem):
            item.finding = pool.submit(KernelRunner.shrink, item.finding).result()
            item.path = save(item.finding, folder)
