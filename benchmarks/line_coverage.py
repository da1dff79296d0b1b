"""The share of vLLM's scheduler and cache code, or of its model runner, that the search runs.

python benchmarks/line_coverage.py [--runner] [--vllm V] [--episodes N] [--missed]

It counts the statements and branches inside functions, since the rest run at import.
"""

import argparse
import ast
from collections import deque

from msgspec.structs import replace
from mutants import RUNNER_FILES

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.cli.main import CHECK_EPISODES
from pagedcheck.execution.pool import Pool, default_jobs
from pagedcheck.properties.branches.sites import Branch, sites
from pagedcheck.properties.gate.changes import as_ranges
from pagedcheck.properties.search.batch import Hints
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.campaign import batches, prepare
from pagedcheck.properties.search.guide import Guide
from pagedcheck.properties.target import Target

FILES = (
    "sched/scheduler.py",
    "kv_cache_manager.py",
    "kv_cache_coordinator.py",
    "single_type_kv_cache_manager.py",
    "encoder_cache_manager.py",
    "block_pool.py",
)


class WatchingHints(deque[Hints]):
    """Each batch watches what is still missed."""

    def __init__(self, hints: deque[Hints], missed: set[Branch]) -> None:
        super().__init__(hints)
        self.missed = missed

    def popleft(self) -> Hints:
        return Hints(super().popleft().parents, frozenset(self.missed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", default="0.36.0")
    parser.add_argument("--episodes", type=int, default=CHECK_EPISODES)
    parser.add_argument("--missed", action="store_true", help="List the lines never run.")
    parser.add_argument("--runner", action="store_true", help="All episodes on the whole engine.")
    options = parser.parse_args()
    tree = find_tree(options.vllm, print)
    lines = {}
    folder = tree.root / "vllm" / "v1" / ("worker/gpu" if options.runner else "core")
    for name in RUNNER_FILES if options.runner else FILES:
        path = folder / name
        every = {s.branch for s in sites(ast.parse(path.read_bytes()), str(path)) if s.function}
        lines[name] = every, {branch for branch in every if branch.kind in ("statement", "kernel")}
    missed = set().union(*(every for every, _ in lines.values()))
    with Pool(Target(tree), default_jobs()) as pool:
        _, plan = prepare(pool, search := Search(options.episodes))
        if options.runner:
            plan = replace(plan, runner_percent=100)
        guide = Guide(search.stream, features=plan.features)
        # The guide is not told of the lines, or it would aim at them.
        guide.hints = WatchingHints(guide.hints, missed)
        for batch in batches(pool, plan, Budget(search).ranges(), guide):
            missed -= batch.reached.keys()
    lines["All"] = tuple(set().union(*each) for each in zip(*lines.values(), strict=True))
    for name, kinds in lines.items():
        shares = [f"{1 - len(own & missed) / len(own):.1%} of {len(own):,}" for own in kinds]
        print(f"{name}: {shares[0]} branches, {shares[1]} statements")
    for path, ranges in (
        as_ranges({branch[:2] for branch in missed}).items() if options.missed else ()
    ):
        print(f"{path}: {', '.join(ranges)}")


if __name__ == "__main__":
    main()
