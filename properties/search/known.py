"""Known defects: a folder of traces. Each is replayed, so one that is fixed hides nothing."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pagedcheck.properties.cures import Remedy, that_apply
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.defects import defect_of, folder_named, read_defect
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.finding import Finding, Symptom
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
    if not (folder := folder_named(folder)).exists():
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


def remedies_for(pool: Workers, known: Iterable[Known]) -> list[Remedy]:
    """The patches that apply to the pool's tree, of the defects that it has."""
    symptoms: dict[Path, set[Symptom]] = defaultdict(set)
    for finding, path in known:
        if defect_of(path):
            symptoms[path.absolute().parent].add(finding.violation.symptom)
    remedies = [
        Remedy(folder.name, patch, frozenset(seen))
        for folder, seen in symptoms.items()
        if (patch := read_defect(folder).patch)
    ]
    return that_apply(pool.target.tree.root, remedies) if pool.target.tree else []
