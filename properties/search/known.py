"""Known defects: a folder of traces. Each is replayed, so one that is fixed hides nothing."""

from pathlib import Path
from typing import NamedTuple

from pagedcheck.properties.runner import Runner
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.finding import Finding
from pagedcheck.spec.trace import AnyTrace, KernelTrace, Trace, load, trace_paths


class Known(NamedTuple):
    finding: Finding
    path: Path


def read_known(folder: Path | None) -> dict[Path, Trace]:
    return {path: trace for path, trace in _read(folder).items() if isinstance(trace, Trace)}


def read_known_kernels(folder: Path | None) -> dict[Path, KernelTrace]:
    return {path: trace for path, trace in _read(folder).items() if isinstance(trace, KernelTrace)}


def _read(folder: Path | None) -> dict[Path, AnyTrace]:
    if folder is None:
        return {}
    if not folder.exists():
        raise UsageError(f"The folder of known traces, {folder}, does not exist.")
    return {path: load(path) for path in trace_paths(folder)}


def still_open(pool: Workers, traces: dict[Path, Trace]) -> list[Known]:
    futures = {
        path: pool.submit(Runner.violations, trace.scenario) for path, trace in traces.items()
    }
    known = []
    for path, future in futures.items():
        trace = traces[path]
        for violation in future.result():
            # A trace vouches only for the invariant that it was saved for.
            if trace.invariant in (None, violation.invariant):
                known.append(Known(Finding(trace.scenario, violation, "known"), path))
    return known
