"""`pagedcheck diff`."""

import hashlib
import time
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path

from pagedcheck.cli.reports.report import Report
from pagedcheck.cli.reports.serve_flags import serve_commands
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.conformance import (
    REFUSED,
    SAME_POLICY,
    Agreement,
    Difference,
    agreement_on,
    shrink_difference,
)
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.campaign import Progress
from pagedcheck.reference.backend import LACKS
from pagedcheck.spec import trace
from pagedcheck.spec.errors import CouldNotCheck
from pagedcheck.spec.files import write_whole
from pagedcheck.spec.observations.log import Decision
from pagedcheck.spec.scenario import Scenario

_STEPS_SHOWN = 8


def diff(
    pool: Pool, search: Search, given: list[Scenario], folder: Path, progress: Progress
) -> Report:
    """On the scenarios given, or else on drawn ones."""
    progress(f"Loading {pool.target.title}", 0)
    pool.wait_until_loaded()
    start, total, by_model = time.monotonic(), Agreement(), dict[str, Agreement]()
    report = Report(f"the reference against {pool.target.title}")
    report.extra["first_difference"] = None
    with report.until_interrupted():
        parts = [pool.submit(agreement_on, given).result()] if given else None
        for part in parts or _drawn(pool, search, progress):
            for model, agreement in part.items():
                by_model.setdefault(model, Agreement()).add(agreement)
                total.add(agreement)
        if total.example is not None:
            progress("Shrinking", 1)
            _show(report, *pool.submit(shrink_difference, total.example).result(), folder)
    report.extra |= _counts(total) | {"models": {k: _counts(v) for k, v in by_model.items()}}
    for model, each in sorted(by_model.items()):
        if each.steps:
            text = f"{each.agreeing / each.steps:.2%} of {each.steps:,} steps with {model}"
            report.remarks.append(("Agree", f"{text}, in {each.episodes:,} episodes"))
    for label, counts in (("Differ", total.differences), ("Set aside", total.set_aside)):
        report.remarks += [(label, f"{n} episodes: {why}") for why, n in counts.most_common()]
    if total.steps:
        report.summary = f"{total.agreeing / total.steps:.2%} of {total.steps:,} steps agree"
    elif not report.was_interrupted:
        report.problem = "No step was compared: vLLM refuses each episode or breaks an invariant."
    report.ran_since(start)
    return report


def _drawn(pool: Pool, search: Search, progress: Progress) -> Iterator[Mapping[str, Agreement]]:
    theirs = pool.submit(Runner.lacks).result()
    lacks = {name: f"{pool.target.title}: {why}" for name, why in theirs.items()}
    lacks |= {name: f"the reference: {why}" for name, why in LACKS.items()}
    if missing := [name for name in search.features or () if name in lacks]:
        raise CouldNotCheck(f"Can't compare {missing[0]}. It is not in {lacks[missing[0]]}.")
    features = search.features or tuple(name for name in SAME_POLICY if name not in lacks)
    plan, budget = Plan(search.seed, features), Budget(search)
    pending: deque[Future[Mapping[str, Agreement]]] = deque()
    for episodes in budget.ranges():
        pending.append(pool.submit(agreement_on, list(map(plan.episode, episodes))))
        if len(pending) > 2 * pool.jobs:
            yield pending.popleft().result()
        progress("Comparing", budget.spent(episodes.stop))
    yield from (future.result() for future in pending)


def _counts(agreement: Agreement) -> dict[str, object]:
    return {
        "episodes": agreement.episodes,
        "steps": agreement.steps,
        "agreeing_steps": agreement.agreeing,
        "differences": dict(agreement.differences),
        "set_aside": dict(agreement.set_aside),
    }


def _show(report: Report, scenario: Scenario, difference: Difference, folder: Path) -> None:
    text = trace.dumps(trace.Trace.of(scenario, None, f"The reference differs: {difference.kind}."))
    path = folder / f"difference-{hashlib.sha256(text.encode()).hexdigest()[:8]}.json"
    write_whole(path, text)
    is_pair, step = scenario.config.prefill is not None, len(difference.before) + 1
    ours, theirs = (_words(each, is_pair, difference.kind) for each in difference.decisions)
    ours = f"refuses it: {difference.reason}" if difference.kind == REFUSED else ours
    remarks = [("Flags", line) for line in serve_commands(scenario.config).values()]
    for arrive in scenario.arrivals:
        sizes = f"a prompt of {len(arrive.prompt)}, max_tokens {arrive.max_tokens}"
        remarks.append(("Requests", f"{arrive.request!r}: {sizes}"))
    busy = [
        (n, each) for n, each in enumerate(difference.before, 1) if each.chunks or each.preempted
    ]
    remarks += [("Both", f"step {n}: {_words(each, is_pair)}") for n, each in busy[-_STEPS_SHOWN:]]
    remarks += [("Reference", f"step {step}: {ours}"), ("vLLM", f"step {step}: {theirs}")]
    report.remarks += [*remarks, ("Trace", str(path))]
    report.extra["first_difference"] = {
        "kind": difference.kind,
        "step": step,
        "reference": ours,
        "vllm": theirs,
        "trace": str(path),
    }


def _words(decision: Decision | None, is_pair: bool, kind: str = "") -> str:
    if decision is None:
        return "no such step"
    parts = [f"preempts {name!r}" for name in decision.preempted]
    for name, start, tokens, drafts in decision.chunks:
        verb, rows = "loads" if drafts < 0 else "runs", f" with {drafts} drafts" * (drafts > 0)
        parts.append(f"{verb} {name!r} from {start} to {start + tokens}{rows}")
    if kind == "block table":
        parts += [f"{place} gets the block of {block}" for place, block in decision.named_blocks]
    side = {"main": "D ", "prefill": "P "}[decision.node] * is_pair
    return side + (", ".join(parts) or "runs nothing")
