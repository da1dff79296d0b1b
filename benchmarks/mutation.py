"""The mutation score: how many machine-made mutants of vLLM 0.36.0 does the default gate catch?

python benchmarks/mutation.py --seed N [--connectors] [--size 100] [--log FILE] [--only TEXT]

Each mutant is written to a scratch copy, and the gate stops at its first new finding. A result goes
to the log at once, so the same command goes on where a killed one stopped. `survivors.py` says
which survivors are no fault.
"""

import argparse
import ast
import gc
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import connector_edits
from edits import edited_copy
from mutants import Mutant, all_mutants
from survivors import CONNECTOR_LABELS, LABELS

from pagedcheck.adapters.trees.releases import Tree, cache_dir, find_tree
from pagedcheck.cli.main import GATE_EPISODES
from pagedcheck.execution.pool import default_jobs
from pagedcheck.properties.branches.watch import replace_code
from pagedcheck.properties.gate import baseline
from pagedcheck.properties.gate.changes import Change
from pagedcheck.properties.gate.reasons import reasons_for
from pagedcheck.properties.gate.verdict import Gate
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.batch import Tally
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck

CORE, V1 = Path("vllm/v1/core"), Path("vllm/v1")
runner: Runner
"""It has the scratch copy loaded, as that was before any mutation."""


def load_again(path: Path | None) -> None:
    """Give each function of this file the code that it has now. A fresh import takes 11 s, which
    is longer than most mutants last.
    """
    for name, module in list(sys.modules.items()):
        if name.startswith("vllm.") and vars(module).get("__file__") == str(path):
            replace_code(module, compile(path.read_bytes(), str(path), "exec", dont_inherit=True))


def call(function: Any, arguments: tuple[Any, ...]) -> Any:
    try:
        return function(runner, *arguments)
    except Exception as error:  # As a server does.
        raise CouldNotCheck(f"An unexpected error stopped the check: {error!r}") from None


class ForkedPool:
    def __init__(self, tree: Tree, changed: Path | None) -> None:
        self.target, self.jobs = Target(tree), default_jobs()
        context = multiprocessing.get_context("fork")
        self.workers = ProcessPoolExecutor(self.jobs, context, load_again, (changed,))
        self.answers: dict[object, Future[Any]] = {}
        self.submit(Runner.lacks).result()  # Fork now.

    def submit(self, function: Any, *arguments: Any) -> Future[Any]:
        """Base gets the same questions for most mutants, and works each out once."""
        if (key := (function, arguments)) not in self.answers:
            self.answers[key] = self.workers.submit(call, function, arguments)
        return self.answers[key]

    def close(self) -> None:
        self.workers.shutdown(cancel_futures=True)


def function_at(source: str, line: int) -> str:
    functions = (node for node in ast.walk(ast.parse(source)) if hasattr(node, "returns"))
    return [each.name for each in functions if each.lineno <= line <= (each.end_lineno or 0)][-1]


def judge(
    mutant: Mutant, under: Path, search: Search, base: ForkedPool, scratch: Path, cache: Path
) -> dict[str, Any]:
    release = base.target.checkout.root
    name = os.path.normpath(under / mutant.file)
    path, source = scratch / name, (release / name).read_text()
    path.unlink()  # It may be a hard link into the release.
    path.write_text(mutant.apply(source))
    try:
        change = Change(release, scratch, os.path.dirname(name))
        with closing(ForkedPool(Tree("head", scratch), path)) as head:
            gate = Gate(base, head, change, search, cache=cache)
            result = gate.run(lambda *_: None)
            new = [each for each in result.labelled if each.finding.status == "new"]
            reasons = new and reasons_for(new[0], gate.base, gate.head, change, result.watched)
    except CouldNotCheck as error:
        return {"result": "could not check", "why": str(error)[:200]}
    finally:
        path.write_text(source)
    facts = {"episodes": result.coverage.total.episodes, "reached": round(result.reach.percent)}
    if new:
        is_named = f" in {function_at(source, mutant.line)}" in " ".join(reasons)
        why = " ".join(new[0].finding.violation.symptom)
        return {"result": "caught", "why": why, "named": is_named, **facts}
    if result.problem and search.episodes >= GATE_EPISODES:
        return {"result": "could not check", "why": result.problem, **facts}
    # What the search showed on head alone, and the labelling let through.
    excused = [each.finding.violation.symptom for each in gate.findings.labelled]
    return {"result": "survived", "excused": Counter(map(" ".join, excused)), **facts}


def run(sample: list[Mutant], under: Path, search: Search, release: Path, log: Path) -> None:
    global runner
    with tempfile.TemporaryDirectory() as folder, log.open("a") as file:
        scratch = edited_copy(release, [], Path(folder).resolve())
        runner = Runner(Target(Tree("scratch", scratch)))
        if under == V1:  # So that no mutant has to import the connectors.
            runner.search(Plan(0, ("pd", "offloading", "connector-workers")), range(60))
            # Each connector would have a search of base of its own, which catches nothing.
            baseline.search_base = lambda *_: baseline.Baseline(Tally(), [])
        gc.freeze()
        gc.set_threshold(20_000)  # As in a server.
        with closing(ForkedPool(Tree("base", release), None)) as base:
            for mutant in sample:
                start = time.monotonic()
                row = {
                    "mutant": mutant.name,
                    **judge(mutant, under, search, base, scratch, Path(folder)),
                }
                row["seconds"] = round(time.monotonic() - start)
                print(json.dumps(row), file=file, flush=True)
                print(*row.values(), sep=" | ", flush=True)


def read_log(log: Path) -> dict[str, dict[str, Any]]:
    lines = log.read_text().splitlines() if log.exists() else []
    return {row["mutant"]: row for row in (json.loads(s) for s in lines if s.endswith("}"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--episodes", type=int, default=GATE_EPISODES)
    parser.add_argument("--log", type=Path, help="Default: in pagedcheck's cache, by seed.")
    parser.add_argument("--only", action="append", help="Those whose names have this text.")
    parser.add_argument("--connectors", action="store_true", help="And not the scheduler.")
    options = parser.parse_args()
    release = find_tree("0.36.0", print).root
    log = options.log or cache_dir() / f"mutation-{options.seed}-{options.episodes}.log"
    if options.connectors:
        under, labels = V1, CONNECTOR_LABELS
        sample = connector_edits.mutants(release, options.seed, options.size)
    else:
        under, labels = CORE, LABELS
        sample = random.Random(options.seed).sample(all_mutants(release / CORE), options.size)
    sample = [m for m in sample if any(text in m.name for text in options.only or [""])]
    if todo := [mutant for mutant in sample if mutant.name not in read_log(log)]:
        run(todo, under, Search(options.episodes, fail_fast=True), release, log)

    rows, kinds = read_log(log), Counter[str]()
    for mutant in sample:
        kind = rows[mutant.name]["result"]
        if kind == "survived":
            kind = labels.get(mutant.place, ("unlabelled",))[0]
            print(f"{kind:11}{mutant.name}", rows[mutant.name]["excused"] or "")
        kinds[kind] += 1
    faults = len(sample) - kinds["equivalent"] - kinds["policy"]
    print(f"{dict(kinds)}, from {log}")
    print(f"Caught {kinds['caught']} of {len(sample)} mutants, and of the {faults} that are faults")
    named = sum(rows[mutant.name].get("named", False) for mutant in sample)
    print(f"The report names the mutated function for {named} of the {kinds['caught']}")


if __name__ == "__main__":
    main()
