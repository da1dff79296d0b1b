"""For each mutant of the reference: how soon does each strategy catch it?

python benchmarks/strategies.py [--seed N] [--examples N] [--only NAME]

Both get the mutant's features, and nothing else of it. It resumes after a kill.
"""

import argparse
import time

from pagedcheck.adapters.trees.releases import cache_dir
from pagedcheck.execution.archive import digest_of
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.machines.search import search_with_machines
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import run_campaign
from pagedcheck.properties.target import Target
from pagedcheck.reference.mutants import MUTANTS
from pagedcheck.spec.files import write_whole

STRATEGIES = {
    "seeded": run_campaign,
    "hypothesis": lambda pool, search: search_with_machines(pool, search, None, lambda *_: None),
}


def row_of(name: str, search: Search) -> str:
    cells = []
    with Pool(Target(mutant=name)) as pool:
        for strategy in STRATEGIES.values():
            start, result = time.monotonic(), strategy(pool, search)
            broken = " ".join(sorted({each.violation.invariant for each in result.findings}))
            tried = result.coverage.total.episodes
            cells += [broken or "missed", str(tried), f"{time.monotonic() - start:.1f}"]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--examples", type=int, default=6000)
    parser.add_argument("--only", action="append", choices=list(MUTANTS))
    options = parser.parse_args()
    run = f"strategies-{digest_of(Target())}-{options.seed}-{options.examples}"
    print("| Mutant | Seeded | Episodes | Seconds | Hypothesis | Examples | Seconds |")
    for name in options.only or MUTANTS:
        if not (path := cache_dir() / "benchmarks" / run / name).exists():
            features = MUTANTS[name].features
            search = Search(options.examples, features=features, seed=options.seed, fail_fast=True)
            write_whole(path, row_of(name, search))
        print(f"| {name} | {path.read_text()} |", flush=True)


if __name__ == "__main__":
    main()
