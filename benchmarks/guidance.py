"""What does the guide add? Searches a release with it, and then with every episode drawn afresh.

python benchmarks/guidance.py [--vllm V] [--episodes N] [--seed N]
"""

import argparse
from collections.abc import Iterable

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.execution.pool import Pool, default_jobs
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.batch import Batch
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.campaign import batches, prepare
from pagedcheck.properties.search.guide import Guide
from pagedcheck.properties.target import Target


def row_of(results: Iterable[Batch]) -> str:
    steps, witnesses = 0, []
    for batch in results:
        steps += batch.steps
        witnesses += batch.witnesses
    failing = {witness.episode for witness in witnesses}
    symptoms = {witness.cause.symptom for witness in witnesses}
    return f"{steps:,} | {len(failing):,} | {len(symptoms)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", default="0.35.0")
    parser.add_argument("--episodes", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    search = Search(options.episodes, seed=options.seed)
    print("| Search | Steps | Episodes that fail | Symptoms |")
    with Pool(Target(find_tree(options.vllm)), default_jobs()) as pool:
        _, plan = prepare(pool, search)
        guide = Guide(search.stream, features=plan.features)
        guided = batches(pool, plan, Budget(search).ranges(), guide)
        print(f"| Guided | {row_of(guided)} |", flush=True)
        plain = [pool.submit(Runner.search, plan, each) for each in Budget(search).ranges()]
        print(f"| Plain | {row_of(future.result() for future in plain)} |")


if __name__ == "__main__":
    main()
