"""`pagedcheck defects`."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from pagedcheck.adapters.trees.patches import DoesNotApply, patched, unified_diff
from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.cli.reports.report import Report
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.kernel_runner import KernelRunner
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.defects import SHIPPED, Defect, read_defects
from pagedcheck.spec.checked import Checked, Result
from pagedcheck.spec.errors import CouldNotCheck, Unsupported, UsageError
from pagedcheck.spec.trace import AnyTrace, Trace, load, trace_paths

_Run = tuple[AnyTrace, Future[Any]]


def choose(words: Sequence[str]) -> list[Defect]:
    """Those named, or else those whose text has all of the words."""
    defects = read_defects(SHIPPED)
    if words and set(words) <= {defect.folder.name for defect in defects}:
        return [defect for defect in defects if defect.folder.name in words]

    def matches(defect: Defect) -> bool:
        text = f"{defect.folder.name} {defect.facts} {defect.report}".casefold()
        return all(word.casefold() in text for word in words)

    if not (chosen := list(filter(matches, defects))):
        raise UsageError(f"No listed defect matches {' '.join(words)!r}.")
    return chosen


def listing(defects: list[Defect], pool: Pool | None) -> Report:
    entries: list[Checked] = []
    report = Report(pool.target.title if pool else "Defects", listed={"defects": entries})
    with report.until_interrupted():
        for defect, result in zip(defects, _results(pool, defects), strict=True):
            entries.append(entry_for(defect, *result))
    report.failures = [entry for entry in entries if entry.failed]
    report.summary = "none of these is there" if pool else "open in the newest release"
    if undecided := [entry.name for entry in entries if entry.undecided]:
        report.add_problem(f"No trace of these can run here: {', '.join(undecided)}.")
    if len(defects) == 1:
        report.text = defects[0].report
    return report


def diff(defects: list[Defect], tree: Tree) -> Report:
    """It leaves out, and names, the patches that do not apply."""
    patches, report = [], Report(tree.label, summary="the patches apply")
    for defect in defects:
        try:
            if defect.patch is None:
                raise DoesNotApply(f"it has no patch. {defect.facts.unpatched}")
            patched(tree.root, [defect.patch])
            patches.append(defect.patch)
        except DoesNotApply as reason:
            report.remarks.append(("Left out", f"{defect.folder.name}: {reason}"))
    if not patches:
        raise CouldNotCheck("\n".join(["No patch applies.", *(why for _, why in report.remarks)]))
    report.extra["diff"] = report.output = unified_diff(tree.root, patches)
    return report


def _results(pool: Pool | None, defects: list[Defect]) -> Iterable[tuple[Result, str]]:
    if pool is None:
        return [("listed", "")] * len(defects)

    def play(path: Path) -> _Run:
        if isinstance(trace := load(path), Trace):
            return trace, pool.submit(Runner.play, trace.scenario)
        return trace, pool.submit(KernelRunner.play, trace.test, trace.case)

    return map(_result, [list(map(play, trace_paths(defect.folder))) for defect in defects])


def _result(runs: list[_Run]) -> tuple[Result, str]:
    refusals = []
    for trace, future in runs:
        if isinstance(outcome := future.result(), Unsupported):
            refusals.append(str(outcome))
            continue
        found = outcome.violations if isinstance(trace, Trace) else [outcome.violation]
        if any(each and each.invariant == trace.invariant for each in found):
            return "present", ""
    # A vLLM that refuses what leads to a defect does not have it.
    ours = [reason for reason in refusals if not reason.startswith("vLLM refuses")]
    return ("not-checked", ours[0]) if len(ours) == len(runs) else ("absent", "")


def entry_for(defect: Defect, result: Result, why: str = "") -> Checked:
    facts = defect.facts
    reach = {"yes": "In production", "narrow": "Rarely", "no": "Not in production"}
    detail = f"{facts.effect}. {reach[facts.production]}: {facts.needs}."
    fields = asdict(facts) | {"title": facts.name, "folder": str(defect.folder)}
    fields |= {"name": defect.folder.name, "has_patch": defect.patch is not None}
    return Checked(defect.folder.name, result, why or detail, fields)
