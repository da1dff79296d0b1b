"""Prints each figure of speed and scale beside its limit. Exits with 1 if one is missed.

python benchmarks/figures.py [start jobs speed engine connectors scaling memory tests] [--minutes N]

Run it on an idle machine with two cores or more.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
from edits import edited_copy
from scaling import cost_ratios
from speed import (
    milliseconds_with_real_workers,
    steps_a_second,
    steps_a_second_by_worker,
    timed_beside_the_bare_scheduler,
)

from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import Campaign
from pagedcheck.properties.search.known import read_known
from pagedcheck.properties.target import Target
from pagedcheck.spec.trace import Trace, dumps

RELEASE = "0.36.0"
ROOT = Path(__file__).parent.parent
KNOWN = ROOT / "counterexamples"
COMMAND = str(Path(sys.executable).with_name("pagedcheck"))


class Figure(NamedTuple):
    name: str
    value: float
    at_least: float = 0
    at_most: float = float("inf")

    @property
    def holds(self) -> bool:
        return self.at_least <= self.value <= self.at_most

    def __str__(self) -> str:
        limit = f"at least {self.at_least}" if self.at_least else f"at most {self.at_most}"
        return f"{'ok' if self.holds else 'MISSED':7}{self.value:6.2f}  {limit:14}{self.name}"


@cache
def runner() -> Runner:
    return Runner(Target(find_tree(RELEASE, print)))


def start(_: argparse.Namespace) -> Iterator[Figure]:
    def seconds(*arguments: object) -> float:
        begin = time.monotonic()
        subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, check=True)
        return time.monotonic() - begin

    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        trace.write_text(dumps(Trace.of(Plan(0, ("prefix-cache", "spec", "pd")).episode(0))))
        for name, line in (("--help", ["--help"]), ("replay on the reference", ["replay", trace])):
            median = statistics.median(seconds(*line) for _ in range(7))
            yield Figure(f"seconds for {name}", median, at_most=0.5)


def speed(_: argparse.Namespace) -> Iterator[Figure]:
    search, bare = steps_a_second(runner(), 1000)
    name = f"search over bare scheduler ({search:,.0f} and {bare:,.0f} steps a second)"
    yield Figure(name, search / bare, at_least=0.7)


def engine(_: argparse.Namespace) -> Iterator[Figure]:
    whole, simulated = steps_a_second_by_worker(runner(), 200)
    name = f"whole engine over simulated worker ({whole:,.0f} and {simulated:,.0f} steps a second)"
    yield Figure(name, whole / simulated, at_least=0.08)


def connectors(_: argparse.Namespace) -> Iterator[Figure]:
    _, bare = steps_a_second(runner(), 300)
    for kind, cost in milliseconds_with_real_workers(runner(), 100).items():
        name = f"ms a step of {kind}, scaled ({cost:.2f} at {bare:,.0f} bare steps a second)"
        yield Figure(name, cost * bare / 5000, at_most=2)


def scaling(_: argparse.Namespace) -> Iterator[Figure]:
    own, whole = cost_ratios(runner(), 16)
    yield Figure("cost of a token at ten times the size, pagedcheck's own", own, at_most=2)
    yield Figure("cost of a token at ten times the size, with vLLM's", whole, at_most=2)


def jobs(_: argparse.Namespace) -> Iterator[Figure]:
    search, rates = Search(2000, known=read_known(KNOWN)), {}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "imports")
        note = ("../__init__.py", r"\Z", f"\nwith open({str(log)!r}, 'a') as _: _.write('.')\n")
        tree = Tree("noting", edited_copy(find_tree(RELEASE).root, [note], Path(folder)))
        for count in (1, 2):
            log.write_text("")
            with Pool(Target(tree), count) as pool:
                campaign, begin = Campaign(pool, search), time.monotonic()
                steps = campaign.run(lambda *_: None).coverage.total.steps
                rates[count] = steps / (time.monotonic() - begin)
        yield Figure("two jobs over one", rates[2] / rates[1], at_least=1.8)
        yield Figure("imports of vLLM for two workers", len(log.read_text()), at_most=1)


def memory(options: argparse.Namespace) -> Iterator[Figure]:
    line = [COMMAND, "check", "--vllm", RELEASE, "--known", str(KNOWN), "--jobs", "1"]
    samples = []  # The command's own process, and its largest descendant.
    with tempfile.TemporaryDirectory() as folder:
        line += ["--seconds", str(60 * options.minutes), "--out", options.out or folder]
        with psutil.Popen(line, stdout=sys.stderr) as check:
            while check.poll() is None:
                with suppress(psutil.Error, ValueError):
                    worker = max(child.memory_info().rss for child in check.children(True))
                    samples.append((check.memory_info().rss, worker))
                time.sleep(2)
    if check.returncode not in (0, 1):
        sys.exit(f"The search ended with status {check.returncode}.")
    clients, workers = zip(*samples, strict=True)
    yield Figure(f"GB in a worker, over {options.minutes} minutes", max(workers) / 1e9, at_most=2)
    for name, sizes in (("a worker", workers), ("the command", clients)):
        fifth = len(sizes) // 5
        growth = statistics.median(sizes[-fifth:]) / statistics.median(sizes[fifth : 2 * fifth])
        yield Figure(f"memory of {name}, last fifth over second", growth, at_most=1.1)


def tests(_: argparse.Namespace) -> Iterator[Figure]:
    seconds, bare = timed_beside_the_bare_scheduler(runner(), ["make", "-C", str(ROOT), "test"])
    name = f"minutes of make test, scaled ({seconds:.0f} s at {bare:,.0f} bare steps a second)"
    yield Figure(name, seconds / 60 * bare / 5000, at_most=10)


def main() -> None:
    in_order = start, jobs, speed, engine, connectors, scaling, memory, tests
    parts = {part.__name__: part for part in in_order}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[[], *parts])
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--out", help="Where to keep what the long search finds.")
    options = parser.parse_args()
    all_hold = True
    for name in options.parts or parts:
        for figure in parts[name](options):
            print(figure, flush=True)
            all_hold &= figure.holds
    sys.exit(not all_hold)


if __name__ == "__main__":
    main()
