"""Reading traces and reporting how they ran. It imports no search, so that a replay starts fast."""

import difflib
from collections.abc import Collection, Mapping
from pathlib import Path

from pagedcheck.cli.reports.report import Item, Report
from pagedcheck.properties.target import Target
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.simulator.life import life_of
from pagedcheck.simulator.world import Outcome, play
from pagedcheck.spec.errors import Unsupported, UsageError
from pagedcheck.spec.finding import Finding
from pagedcheck.spec.invariants import CATALOGUE
from pagedcheck.spec.scenario import Scenario
from pagedcheck.spec.trace import AnyTrace, Trace, load, trace_paths


def read_traces(paths: list[Path]) -> dict[Path, AnyTrace]:
    traces = {file: load(file) for path in paths for file in trace_paths(path)}
    if not traces:
        raise UsageError(f"There is no .json trace in {', '.join(map(str, paths))}.")
    return traces


def scenarios_among(traces: Mapping[Path, AnyTrace]) -> dict[Path, Trace]:
    return {path: trace for path, trace in traces.items() if isinstance(trace, Trace)}


def read_scenarios(paths: list[Path]) -> list[Scenario]:
    traces = read_traces(paths)
    if others := traces.keys() - scenarios_among(traces).keys():
        raise UsageError(f"{min(others)} is a kernel trace, which has no scheduler in it.")
    return [trace.scenario for trace in scenarios_among(traces).values()]


def on_reference(traces: Mapping[Path, Trace]) -> Report:
    """In this process: with no code of the user's, there is nothing for a server to shield."""
    backend = ReferenceBackend()
    outcomes: dict[Path, Outcome | Unsupported] = {}
    for path, trace in traces.items():
        try:
            outcomes[path] = play(trace.scenario, backend, record=True)
        except Unsupported as refusal:
            outcomes[path] = refusal
    return outcomes_report(Target(), traces, outcomes)


def outcomes_report(
    target: Target,
    traces: Mapping[Path, Trace],
    outcomes: Mapping[Path, Outcome | Unsupported],
    own_invariants: Collection[str] = (),
) -> Report:
    report, loaded = Report(target.title), [*CATALOGUE, *own_invariants]
    for path, outcome in outcomes.items():
        if isinstance(outcome, Unsupported):
            report.add_problem(f"{path} can't run here: {outcome}.")
            continue
        for violation in outcome.violations:
            finding = Finding(traces[path].scenario, violation)
            life = life_of(violation, outcome)
            report.items.append(Item(finding, path, target, outcome.journal, life))
        if (name := traces[path].invariant) is not None and name not in loaded:
            close = difflib.get_close_matches(name, loaded, 1, 0.8)
            advice = f"Did you mean {close[0]}?" if close else "Give its class with --invariant."
            report.add_problem(f"{path} is for {name[:80]!r}, which is not loaded. {advice}")
        elif not outcome.violations:
            report.passed.append(path)
    return report
