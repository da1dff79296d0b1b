"""Runs the default gate on edited copies of vLLM 0.35.0. Exits with 1 if any verdict is wrong.

python benchmarks/gate_edits.py [harmless | faults] [--seeds 0 1 2] [--only NAME] [--known DIR]
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from edits import FAULTS, HARMLESS, LOOKALIKES, Edit, edited_copy

from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.cli.main import GATE_EPISODES
from pagedcheck.execution.pool import Pool, default_jobs
from pagedcheck.properties.gate.verdict import run_gate
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.known import read_known
from pagedcheck.properties.target import Target
from pagedcheck.spec.trace import Trace, dumps


class RememberingPool(Pool):
    """Base is the same for every edit and its answers repeat, so each is worked out once."""

    def __init__(self, target: Target, jobs: int) -> None:
        super().__init__(target, jobs)
        self.answers: dict[object, Future[Any]] = {}

    def submit(self, method: Any, *arguments: Any, **_: Any) -> Future[Any]:
        key = method, arguments
        if key not in self.answers:
            self.answers[key] = super().submit(method, *arguments)
        return self.answers[key]


def judge(base: Pool, name: str, edit: Edit, seeds: list[int], known: Path | None) -> bool:
    assert base.target.tree is not None
    is_fault, all_right = name in FAULTS, True
    with tempfile.TemporaryDirectory() as folder:
        tree = Tree(name, edited_copy(base.target.tree.root, edit, Path(folder)))
        with Pool(Target(tree, logs_decisions=True), base.jobs) as head:
            for seed in seeds:
                start = time.monotonic()
                # Stopping at the first new finding saves time, but skips the comparison with the
                # old bugs, which a lookalike has to get past.
                stops = is_fault and name not in LOOKALIKES
                search = Search(GATE_EPISODES, seed=seed, fail_fast=stops, known=read_known(known))
                result = run_gate(base, head, search, lambda *_: None)
                new = [finding for finding in result.findings if finding.status == "new"]
                status = 1 if new else 3 if result.problem else 0
                all_right &= status == is_fault
                verdict = "ok" if status == is_fault else "WRONG"
                print(
                    f"{verdict:5} exit {status}  {name}, seed {seed}:"
                    f" {result.coverage.total.episodes} episodes, {time.monotonic() - start:.0f} s",
                    flush=True,
                )
                for finding in new:
                    print("       ", finding.violation.symptom, sorted(finding.cause.preconditions))
                    if not is_fault:
                        print(dumps(Trace.of(finding.scenario, note=finding.violation.message)))
    return all_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", choices=("harmless", "faults"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", action="append")
    parser.add_argument("--known", type=Path)
    options = parser.parse_args()
    edits = {None: HARMLESS | FAULTS, "harmless": HARMLESS, "faults": FAULTS}[options.kind]
    target = Target(find_tree("0.35.0", print), logs_decisions=True)
    with RememberingPool(target, default_jobs()) as base:
        verdicts = [
            judge(
                base,
                name,
                edit,
                options.seeds[:1] if name in FAULTS else options.seeds,
                options.known,
            )
            for name, edit in edits.items()
            if not options.only or name in options.only
        ]
    print(f"{sum(verdicts)} of {len(verdicts)} edits judged rightly")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
