"""The share of vLLM's scheduler and cache code that the default search runs.

python benchmarks/line_coverage.py [--vllm V] [--episodes N] [--missed]

It counts the lines inside functions, since the rest run at import.
"""

import argparse

from pagedcheck.adapters.releases import find_tree
from pagedcheck.cli.main import CHECK_EPISODES
from pagedcheck.properties.campaign import Budget, Search, batches
from pagedcheck.properties.changes import as_ranges, function_lines
from pagedcheck.properties.coverage import Coverage
from pagedcheck.properties.plan import Plan
from pagedcheck.properties.pool import Pool, default_jobs
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target

FILES = (
    "sched/scheduler.py",
    "kv_cache_manager.py",
    "kv_cache_coordinator.py",
    "single_type_kv_cache_manager.py",
    "encoder_cache_manager.py",
    "block_pool.py",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", default="0.35.0")
    parser.add_argument("--episodes", type=int, default=CHECK_EPISODES)
    parser.add_argument("--missed", action="store_true", help="List the lines never run.")
    options = parser.parse_args()
    tree = find_tree(options.vllm, print)
    lines = {}
    for name in FILES:
        path = tree.root / "vllm" / "v1" / "core" / name
        code = compile(path.read_bytes(), str(path), "exec")
        lines[name] = {(str(path), number) for number in function_lines(code)}
    missed = set().union(*lines.values())
    with Pool(Target(tree), default_jobs()) as pool:
        plan = Plan.with_edges(0, Coverage(None, pool.submit(Runner.lacks).result()).features)
        # Each batch watches only what is still missed.
        for batch in batches(pool, plan, Budget(Search(options.episodes)).ranges(), missed):
            missed -= batch.reached.keys()
    for name, own in lines.items():
        print(f"{name}: {1 - len(own & missed) / len(own):.1%} of {len(own)} lines")
    for path, ranges in as_ranges(missed, tree.root).items() if options.missed else ():
        print(f"{path}: {', '.join(ranges)}")


if __name__ == "__main__":
    main()
