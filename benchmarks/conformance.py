"""How often the reference decides as real vLLM does, step for step.

python benchmarks/conformance.py [--vllm 0.35.0] [--steps 100000]
"""

import argparse
import itertools

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.execution.pool import Pool, default_jobs
from pagedcheck.properties.conformance import Agreement
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target

CORE = ("prefix-cache", "chunked-prefill", "priority", "async", "spec", "pd")
SUITES = {
    "core": CORE,
    "windows": (*CORE, "sliding-window", "chunked-local"),
    "mamba": (*CORE, "mamba", "partial-hits"),
}
BATCH = 50


def measure(pool: Pool, plan: Plan, hybrid: tuple[str, ...], steps: int) -> Agreement:
    total, starts = Agreement(), itertools.count(0, BATCH)
    while total.steps < steps:
        ranges = [range(start, start + BATCH) for start in itertools.islice(starts, 2)]
        futures = [pool.submit(Runner.conformance, plan, episodes, hybrid) for episodes in ranges]
        for future in futures:
            total.add(future.result())
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", default="0.35.0")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--suite", choices=SUITES, action="append")
    options = parser.parse_args()
    with Pool(Target(find_tree(options.vllm, print)), default_jobs()) as pool:
        for name in options.suite or SUITES:
            hybrid = tuple(feature for feature in SUITES[name] if feature not in CORE)
            result = measure(pool, Plan(0, SUITES[name]), hybrid, options.steps)
            print(f"{name}: {result.agreeing / result.steps:.2%} of {result.steps:,} steps agree")
            print(f"  episodes compared: {result.episodes:,}")
            print(f"  first difference: {dict(result.differences.most_common())}")
            print(f"  set aside: {dict(result.set_aside.most_common())}")


if __name__ == "__main__":
    main()
