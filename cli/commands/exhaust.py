"""`pagedcheck exhaust`."""

import time
from pathlib import Path

from pagedcheck.cli.commands import actions, replays
from pagedcheck.cli.reports.report import Report, save
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.exhaustive import scopes
from pagedcheck.properties.exhaustive.explore import Exploration, Scope, explore
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.campaign import Progress
from pagedcheck.properties.search.known import Known as KnownDefect
from pagedcheck.spec.checked import Checked, Result
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.finding import Finding
from pagedcheck.spec.trace import KernelTrace


def choose_scopes(
    traces: list[Path] | None, names: list[str] | None, requests: int, max_states: int
) -> list[Scope]:
    if traces and names:
        raise UsageError("Give traces or --scope, not both.")
    chosen = _from_traces(traces) if traces else scopes.built_in(requests, names or ())
    return [each._replace(max_states=max_states) for each in chosen]


def _from_traces(paths: list[Path]) -> list[Scope]:
    chosen = []
    for path, trace in replays.read_traces(paths).items():
        if isinstance(trace, KernelTrace):
            raise UsageError(f"{path} is a kernel trace, and this needs a scenario trace.")
        chosen.append(scopes.from_scenario(str(path), trace.scenario))
    return chosen


def exhaust_all(
    pool: Pool, chosen: list[Scope], known: list[KnownDefect], folder: Path, progress: Progress
) -> Report:
    futures = [pool.submit(explore, scope) for scope in chosen]
    start, listed = time.monotonic(), list[Checked]()
    report = Report(pool.target.title, listed={"scopes": listed})
    new: list[Finding] = []
    met: dict[Path, Finding] = {}
    for scope, future in zip(chosen, futures, strict=True):
        if (exploration := report.unless_interrupted(future.result)) is None:
            break
        listed.append(_entry(scope, exploration))
        for found in exploration.findings:
            excuses = {k.path: k.finding for k in known if k.finding.cause.explains(found.cause)}
            met |= excuses
            if not (excuses or any(other.cause.explains(found.cause) for other in new)):
                new.append(report.unless_interrupted(_shrunk, pool, found) or found)
        progress("Exploring", len(listed) / len(chosen))

    report.ran_since(start)
    for finding in new:
        actions.add_finding(report, pool, finding, save(finding, folder))
    for path, finding in met.items():
        actions.add_finding(report, pool, finding, path)
    if unfinished := [entry.name for entry in listed if entry.undecided]:
        report.add_problem(f"Not explored in full: {', '.join(unfinished)}.")
    states = sum(entry.fields["states"] for entry in listed)
    report.remarks.append(("Explored", f"{states:,} states, {report.seconds:.0f} s"))
    report.extra["states"] = states
    return report


def _shrunk(pool: Pool, finding: Finding) -> Finding:
    small = pool.submit(Runner.shrink, finding.scenario, finding.violation.symptom).result()
    return small or finding


def _entry(scope: Scope, exploration: Exploration) -> Checked:
    config = scope.config
    bounds = {
        "requests": len(scope.requests),
        "aborts": scope.aborts,
        "max_model_len": config.max_model_len,
        "block_size": config.groups[0].block_size,
        "num_blocks": config.main.num_blocks,
        "token_budget": config.main.token_budget,
        "steps_in_flight": config.main.steps_in_flight,
    }
    fields = {
        "states": exploration.states,
        "transitions": exploration.transitions,
        "depth": exploration.depth,
        "bounds": bounds,
        "situations": sorted(exploration.situations),
    }
    shown = ", ".join(f"{name} {value}" for name, value in bounds.items())
    detail = exploration.problem or f"{exploration.states:,} states, depth {exploration.depth}"
    result: Result = "not-checked" if exploration.problem else "explored"
    return Checked(scope.name, result, f"{detail}; {shown}", fields)
