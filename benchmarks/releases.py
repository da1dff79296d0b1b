"""Searches every supported release briefly, and replays the counterexamples on it.

    python benchmarks/releases.py [--episodes 300] [--record] [RELEASE...]

It exits with 1 if the adapter has lost track of a release, or if a trace's `fails_on` or
`passes_on` is wrong about one. `--record` writes the result into each trace of an open defect.
"""

import argparse
import sys
from pathlib import Path

from msgspec.structs import replace

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.execution.pool import Pool, default_jobs
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.campaign import batches, prepare
from pagedcheck.properties.search.guide import Guide
from pagedcheck.properties.search.known import read_known, still_open
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck
from pagedcheck.spec.files import write_whole
from pagedcheck.spec.trace import dumps

RELEASES = sorted([f"0.{minor}.0" for minor in range(23, 37)] + ["0.25.1", "0.27.1"])


COUNTEREXAMPLES = Path(__file__).parent.parent / "counterexamples"


def survey(pool: Pool, episodes: int) -> bool:
    (coverage, plan), broken = prepare(pool, search := Search(episodes)), set()
    guide = Guide(search.stream, features=coverage.features)
    for batch in batches(pool, plan, Budget(search).ranges(), guide):
        coverage.total.add(batch)
        broken |= {witness.cause.symptom[0] for witness in batch.witnesses}
    print(
        f"{pool.target.title}: {coverage.total.steps:,} steps. Broken: {', '.join(sorted(broken))}"
    )
    for reason, count in coverage.total.refusals.most_common():
        print(f"    {count} scenarios not run: {reason}")
    for name, reason in coverage.moved.items():
        print(f"    NOT CHECKED {name}: {reason}")
    return not coverage.moved


def replay(pool: Pool, release: str, record: bool) -> bool:
    traces = read_known(COUNTEREXAMPLES)
    failing, all_right = {known.path for known in still_open(pool, traces)}, True
    previous = RELEASES[RELEASES.index(release) - 1] if release in RELEASES else None
    for path, trace in traces.items():
        fails = path in failing
        if release in (trace.passes_on if fails else trace.fails_on):
            print(f"    WRONG {path.relative_to(COUNTEREXAMPLES)} {'fails' if fails else 'passes'}")
            all_right = False
        elif record and previous in trace.fails_on:
            key = "fails_on" if fails else "passes_on"
            releases = tuple(sorted({*getattr(trace, key), release}))
            write_whole(path, dumps(replace(trace, **{key: releases})))
    return all_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", default=RELEASES)
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    all_right = True
    for release in options.releases:
        try:
            with Pool(Target(find_tree(release, print)), default_jobs()) as pool:
                all_right &= survey(pool, options.episodes)
                all_right &= replay(pool, release, options.record)
        except CouldNotCheck as error:
            print(f"{release}: {error}")
            all_right = False
        sys.stdout.flush()
    sys.exit(not all_right)


if __name__ == "__main__":
    main()
