"""`pagedcheck prove`."""

import difflib
import time
from pathlib import Path

from msgspec.structs import replace

from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.cli.commands import actions
from pagedcheck.cli.reports.report import Report, save
from pagedcheck.execution.pool import Pool, default_jobs
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import Progress, SearchResult, run_campaign
from pagedcheck.properties.target import Target
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.finding import Finding, Symptom

EPISODES = 600


def prove_target(
    vllm: str | None,
    mutant: str | None,
    assumptions: bool,
    jobs: int | None,
    out: Path | None,
    progress: Progress,
) -> Report:
    if vllm is not None and mutant is not None:
        raise UsageError("Give --vllm or --mutant, not both.")
    target = actions.choose_target(vllm, Plugins(), progress) if mutant is None else _mutant(mutant)
    folder = actions.findings_folder(out)
    with Pool(target, jobs or default_jobs()) as pool:
        report = prove_all(pool, folder, progress)
    if assumptions:
        report.listed["theorems"] = list(map(_in_full, report.checked))
    return report


def _mutant(name: str) -> Target:
    from pagedcheck.reference.mutants import MUTANTS

    if name not in MUTANTS:
        close = ", ".join(difflib.get_close_matches(name, MUTANTS, 3, cutoff=0))
        raise UsageError(f"There is no mutant {name!r}. The closest names are {close}.")
    return Target(mutant=name)


def prove_all(pool: Pool, folder: Path, progress: Progress) -> Report:
    progress(f"Loading {pool.target.title}", 0)
    features = pool.submit(Runner.theorems).result()
    start, theorems, findings = time.monotonic(), [], []
    to_search: list[tuple[str, ...] | None] = []
    for future in [pool.submit(Runner.prove, name) for name in features]:
        theorem, finding = future.result()
        theorems.append(theorem)
        progress("Proving", len(theorems) / len(features))
        if finding is not None:
            findings.append(finding)
        elif theorem.failed:
            to_search.append(features[theorem.name])

    report = Report(pool.target.title, listed={"theorems": theorems})
    if pool.target == Target():
        # The proofs are about the reference only as long as it stays within their transitions.
        result = _search(pool, None, progress)
        findings += result.findings
        steps = result.coverage.total.steps
        if not result.findings and result.problem:
            report.problem = f"The proofs are not tied to the reference. {result.problem}"
        elif not result.findings:
            report.remarks.append(("Tied", f"{steps:,} steps of the reference, each a proved one"))
    elif not findings:
        for chosen in dict.fromkeys(to_search):
            findings += _search(pool, chosen, progress).findings
    if to_search and not findings:
        text = f"{EPISODES} episodes gave none. Each refutation was replayed as a plain call."
        report.remarks.append(("No trace", text))

    report.items = [actions.explain(pool, f, save(f, folder)) for f in _distinct(findings)]
    if undecided := [theorem.name for theorem in theorems if theorem.undecided]:
        report.problem = f"Neither proved nor refuted: {', '.join(undecided)}."
    report.ran_since(start)
    return report


def _search(pool: Pool, features: tuple[str, ...] | None, progress: Progress) -> SearchResult:
    result = run_campaign(pool, Search(EPISODES, features=features, fail_fast=True), progress)
    if result.was_interrupted:
        raise KeyboardInterrupt
    return result


def _distinct(findings: list[Finding]) -> list[Finding]:
    """The first of each symptom."""
    firsts: dict[Symptom, Finding] = {}
    for finding in findings:
        firsts.setdefault(finding.violation.symptom, finding)
    return list(firsts.values())


def _in_full(theorem: Checked) -> Checked:
    assumed = "; ".join(theorem.fields["assumptions"]) or "nothing"
    text = f"{theorem.fields['statement']} Assumes: {assumed}. {theorem.detail}"
    return replace(theorem, detail=text.strip())
