"""Exports every scenario trace in counterexamples/, and runs the tests on the trees that matter.

    python benchmarks/exports.py FOLDER

Each must be short, fail on a release of its `fails_on`, pass on one of its `passes_on`, and fail
where nothing is served. A tree's results stay in FOLDER, and a second run goes on from them.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import edits

from pagedcheck.adapters.trees.releases import cache_dir, find_tree
from pagedcheck.cli.commands.actions import export
from pagedcheck.spec.trace import Trace, load, trace_paths

TRACES = Path(__file__).parent.parent / "counterexamples"
_BUDGET = r"( token_budget = )self.max_num_scheduled_tokens"
_ADD = r"(    def add_request\(self, request: Request\) -> None:\n)"
_ABORT = r"""\1        self._add_request(request)
        self.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)

    def _add_request(self, request):
"""
SERVES_NOTHING: dict[str, edits.Edit] = {
    "schedules-nothing": [(edits.SCHEDULER, _BUDGET, r"\g<1>0")],
    "drops-all": [(edits.SCHEDULER, _ADD, r"\1        return\n")],
    "aborts-all": [(edits.SCHEDULER, _ADD, _ABORT)],
}


def run_tests(tests: list[Path], root: Path, report: Path) -> dict[str, str | None]:
    """Why each test fails, or None."""
    if not report.exists():
        env = {**os.environ, "PYTHONPATH": str(root), "PAGEDCHECK_CACHE": str(cache_dir())}
        command = [sys.executable, "-m", "pytest", "--tb=line", f"--junitxml={report}", *tests]
        done = subprocess.run(command, cwd=tests[0].parent, env=env, capture_output=True)
        if done.returncode not in (0, 1):
            report.unlink(missing_ok=True)
            sys.exit(done.stdout.decode())
    cases = ElementTree.parse(report).iter("testcase")
    return {case.get("classname"): case[0].get("message") if len(case) else None for case in cases}


def by_release(wanted: list[tuple[Path, tuple[str, ...]]]) -> dict[str, list[Path]]:
    """Few releases, such that each test has one of each of its lists."""
    groups = {}
    while counts := Counter(release for _, releases in wanted for release in releases):
        best = max(counts, key=lambda release: (counts[release], release))
        groups[best] = [test for test, releases in wanted if best in releases]
        wanted = [(test, releases) for test, releases in wanted if best not in releases]
    return groups


def judge(trace: Trace, tree: str, why: str | None) -> str:
    if why is None:
        return "passes" if tree in trace.passes_on else "wrong"
    if "Could not run" in why:  # The edited release need not be one that the trace names.
        return "refused" if tree in SERVES_NOTHING else "wrong"
    if tree in trace.passes_on:
        return "wrong" if trace.invariant in why else "ended by another bug"
    return "fails" if tree in SERVES_NOTHING or trace.invariant in why else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        traces = {}
        for path in trace_paths(TRACES):
            if isinstance(trace := load(path), Trace):
                name = Path(f"{path.parent.name}-{path.name}")
                traces[export(name, trace, Path(scratch, "tests")).written] = trace
        texts = [test.read_text() for test in traces]
        lengths = sorted(len(text.splitlines()) for text in texts)
        width = max(len(line) for text in texts for line in text.splitlines())
        print(f"{len(traces)} tests of {lengths[0]} to {lengths[-1]} lines and {width} columns")
        is_right = lengths[-1] < 60 and width <= 100
        version = hashlib.sha256("".join(texts).encode()).hexdigest()[:8]
        wanted = [(test, each) for test, t in traces.items() for each in (t.fails_on, t.passes_on)]
        groups = by_release(wanted) | {name: list(traces) for name in SERVES_NOTHING}
        for name, tests in groups.items():
            root = find_tree("0.36.0" if name in SERVES_NOTHING else name).root
            if name in SERVES_NOTHING:
                root = edits.edited_copy(root, SERVES_NOTHING[name], Path(scratch, name))
            results, tally = run_tests(tests, root, folder / f"{version}-{name}.xml"), Counter()
            for test in tests:
                why = results[test.stem]
                tally[result := judge(traces[test], name, why)] += 1
                if result not in ("fails", "passes"):
                    print(f"    {result}: {test.stem}: {why}")
            is_right &= not (tally["wrong"] or tally["ended by another bug"])
            print(f"{name}: {dict(tally)}", flush=True)
    sys.exit(not is_right)


if __name__ == "__main__":
    main()
