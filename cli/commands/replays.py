"""Reading traces and reporting how they ran. It imports no search, so that a replay starts fast."""

import difflib
from collections.abc import Collection, Iterable, Mapping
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
    files = {path: trace_paths(path) for path in paths}
    if empty := [str(path) for path in paths if not files[path]]:
        raise UsageError(f"There is no .json trace in {', '.join(empty)}.")
    return {file: load(file) for path in paths for file in files[path]}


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

    def outcome(trace: Trace) -> Outcome | Unsupported:
        try:
            return play(trace.scenario, backend, record=True)
        except Unsupported as refusal:
            return refusal

    return outcomes_report(Target(), traces, ((p, outcome(trace)) for p, trace in traces.items()))


def outcomes_report(
    target: Target,
    traces: Mapping[Path, Trace],
    outcomes: Iterable[tuple[Path, Outcome | Unsupported]],
    own_invariants: Collection[str] = (),
) -> Report:
    report, loaded = Report(target.title), [*CATALOGUE, *own_invariants]
    with report.until_interrupted():
        for path, outcome in outcomes:
            if isinstance(outcome, Unsupported):
                report.add_problem(f"{path} can't run here: {outcome}.")
                continue
            for violation in outcome.violations:
                finding = Finding(traces[path].scenario, violation)
                life = life_of(violation, outcome)
                report.items.append(Item(finding, path, target, outcome.journal, life))
            if (name := traces[path].invariant) is not None and name not in loaded:
                report.add_problem(f"{path} is for {_not_loaded(name, loaded)}")
            elif not outcome.violations:
                report.passed.append(path)
    return report


def _not_loaded(invariant: str, loaded: list[str]) -> str:
    close = difflib.get_close_matches(invariant, loaded, 1, 0.8)
    advice = f"Did you mean {close[0]}?" if close else "Give its class with --invariant."
    return f"{invariant[:80]!r}, which is not loaded. {advice}"
