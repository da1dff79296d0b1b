"""`pagedcheck prove`."""

import time
from collections.abc import Collection, Iterator
from pathlib import Path

from pagedcheck.cli.commands import actions
from pagedcheck.cli.reports.report import Report, save
from pagedcheck.execution.pool import Pool
from pagedcheck.proofs.symbolic.theorem import Proof, Theorem
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import Progress, run_campaign
from pagedcheck.properties.search.proofs import prove_on
from pagedcheck.reference.mutants import MUTANTS
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.finding import Finding, Symptom
from pagedcheck.spec.invariants import CATALOGUE

EPISODES, EPISODES_FOR_A_MUTANT = 600, 6000


def prove_all(pool: Pool, folder: Path, progress: Progress, in_full: bool = False) -> Report:
    progress(f"Loading {pool.target.title}", 0)
    pool.wait_until_loaded()
    progress("Proving", 0)
    start, report = time.monotonic(), Report(pool.target.title)
    proofs: list[tuple[Theorem, Proof]] = []
    firsts: dict[Symptom, Finding] = {}
    with report.until_interrupted():
        proofs.extend(prove_on(pool))
        for finding in _traces(pool, proofs, progress):
            firsts.setdefault(finding.violation.symptom, finding)
    findings = list(firsts.values())
    broken = {finding.violation.invariant for finding in findings}
    theorems = [_checked(theorem, proof, broken, in_full) for theorem, proof in proofs]

    report.listed["theorems"] = theorems
    for finding in findings:
        actions.add_finding(report, pool, finding, save(finding, folder))
    if not (findings or report.was_interrupted) and any(theorem.failed for theorem in theorems):
        text = f"{EPISODES} episodes gave none. Each refutation was replayed as a plain call."
        report.remarks.append(("No trace", text))
    if pool.target.tree is None:
        results = {theorem.name: theorem.result for theorem in theorems}
        report.extra["not_proved"] = others = [name for name in CATALOGUE if name not in results]
        for name in sorted(broken):
            if results.get(name) != "refuted":
                where = (
                    "outside its theorem's assumptions" if name in results else "with no theorem"
                )
                report.remarks.append(("Outside", f"the search breaks {name}, {where}"))
        text = (
            f"{len(others)} of {len(CATALOGUE)} invariants have no theorem. `check` searches them"
        )
        report.remarks.append(("Not proved", text + f": {', '.join(others)}" * in_full))
    if undecided := [theorem.name for theorem in theorems if theorem.undecided]:
        report.add_problem(f"Neither proved nor refuted: {', '.join(undecided)}.")
    report.ran_since(start)
    return report


def _traces(
    pool: Pool, proofs: list[tuple[Theorem, Proof]], progress: Progress
) -> Iterator[Finding]:
    """Where theorems fail, and for a mutant wherever its fault lies."""
    failed = (t for t, proof in proofs if proof.result == "refuted" or _needs_trace(t, proof))
    is_vllm = pool.target.tree is not None
    searches = [
        Search(EPISODES, features=features, fail_fast=is_vllm)
        for features in dict.fromkeys(theorem.features for theorem in failed)
    ]
    mutant = MUTANTS[pool.target.mutant] if pool.target.mutant else None
    if mutant is not None:
        searches.append(Search(EPISODES_FOR_A_MUTANT, features=mutant.features, fail_fast=True))
    for search in searches:
        result = run_campaign(pool, search, progress)
        yield from result.findings
        if result.was_interrupted:
            raise KeyboardInterrupt


def _needs_trace(theorem: Theorem, proof: Proof) -> bool:
    """An induction that fails may have started from a state that no history reaches."""
    return bool(theorem.facts) and proof.result != "proved"


def _checked(theorem: Theorem, proof: Proof, broken: Collection[str], in_full: bool) -> Checked:
    result, detail = proof.result, proof.detail
    if _needs_trace(theorem, proof):
        result = "refuted" if theorem.name in broken else "unknown"
        # Its values fill a screen, and the JSON object has them.
        detail = "the induction fails at " + (detail if in_full else detail.partition(" for ")[0])
        detail += ". A trace breaks it." if result == "refuted" else ". No trace was found."
    statement, assumed = " ".join(theorem.statement.split()), [*theorem.assumes, *proof.assumptions]
    if in_full:
        detail = f"{statement} Assumes: {'; '.join(assumed) or 'nothing'}. {detail}".strip()
    fields = {
        "statement": statement,
        "assumptions": assumed,
        "paths": proof.paths,
        "counterexample": dict(proof.counterexample) or None,
    }
    return Checked(theorem.name, result, detail, fields)
