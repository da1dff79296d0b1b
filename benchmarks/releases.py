"""Searches every supported release briefly, and prints what each lacks. Exits with 1 if the
adapter can't follow one.

    python benchmarks/releases.py [--episodes 300] [RELEASE...]
"""

import argparse
import sys

from pagedcheck.adapters.releases import find_tree
from pagedcheck.properties.budget import Budget, Search
from pagedcheck.properties.campaign import batches, prepare
from pagedcheck.properties.guide import Guide
from pagedcheck.properties.pool import Pool, default_jobs
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck

RELEASES = sorted([f"0.{minor}.0" for minor in range(23, 36)] + ["0.25.1", "0.27.1"])


def survey(release: str, episodes: int) -> None:
    with Pool(Target(find_tree(release, print)), default_jobs()) as pool:
        (coverage, plan), broken = prepare(pool, search := Search(episodes)), set()
        for batch in batches(pool, plan, Budget(search).ranges(), Guide(search.stream)):
            coverage.total.add(batch)
            broken |= {witness.cause.symptom[0] for witness in batch.witnesses}
    print(f"{release}: {coverage.total.steps:,} steps. Broken: {', '.join(sorted(broken))}")
    for reason, count in coverage.total.refusals.most_common():
        print(f"    {count} scenarios not run: {reason}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", default=RELEASES)
    parser.add_argument("--episodes", type=int, default=300)
    options = parser.parse_args()
    lost = False
    for release in options.releases:
        try:
            survey(release, options.episodes)
        except CouldNotCheck as error:
            print(f"{release}: {error}", flush=True)
            lost = True
    sys.exit(lost)


if __name__ == "__main__":
    main()
