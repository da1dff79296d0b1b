"""Records what a fixed set of episodes finds, and compares a later pagedcheck with that.

    python benchmarks/findings.py record FOLDER [--only NAME]
    python benchmarks/findings.py compare FOLDER [--only NAME] [--messages]

Record before a change that is to alter no verdict, and compare after it. The record holds the
scenarios themselves, so it outlives a change to the grammar. Only `search` draws them anew.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import edits
import msgspec

from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.execution.pool import Pool, default_jobs
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.isolation import DEATH, HANG
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.campaign import batches, prepare
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.properties.search.guide import Guide
from pagedcheck.properties.search.known import read_known
from pagedcheck.properties.target import Target
from pagedcheck.reference.mutants import MUTANTS
from pagedcheck.spec.scenario import Scenario

ROOT = Path(__file__).parent.parent
RELEASES = {"0.36.0": 2000, "0.30.0": 400, "0.24.0": 400, "faulty": 800}
"""With their episodes. The last is 0.35.0 with the faults that the tests plant in it."""
NAMES = ("reference", "mutants", *RELEASES, "search")


class Played(msgspec.Struct):
    label: str
    scenario: Scenario | None
    violations: dict[str, str]
    """Each symptom, with its message."""
    situations: list[str] = []


def played(label: str, scenario: Scenario, outcome: object) -> Played:
    if isinstance(outcome, Exception):
        return Played(label, scenario, {"refused": ""})
    violations = {" ".join(v.symptom).strip(): v.message for v in outcome.violations}
    return Played(label, scenario, violations, sorted(outcome.situations))


def in_process(name: str, record: list[Played] | None) -> Iterator[Played]:
    if record is not None:
        episodes = [(each.label, each.scenario) for each in record]
    elif name == "reference":
        plan = Plan.with_edges(0, Coverage(None, Runner(Target()).lacks()).features)
        episodes = [(f" {i}", plan.episode(i)) for i in range(1000)]
    else:
        sound = {n: each for n, each in MUTANTS.items() if each.breaks not in (HANG, DEATH)}
        plans = {n: Plan(0, each.features) for n, each in sound.items()}
        episodes = [(f"{n} {i}", plan.episode(i)) for n, plan in plans.items() for i in range(60)]
    for label, scenario in episodes:
        runner = Runner(Target(mutant=label.partition(" ")[0] or None))
        yield played(label, scenario, runner.play(scenario))


def on_vllm(name: str, record: list[Played] | None) -> Iterator[Played]:
    with tempfile.TemporaryDirectory() as folder:
        tree = faulty_tree(Path(folder)) if name == "faulty" else find_tree(name)
        with Pool(Target(tree), default_jobs()) as pool:
            if record is None:
                _, plan = prepare(pool, Search(RELEASES[name]))
                traces = read_known(ROOT / "counterexamples").items()
                episodes = {str(path.relative_to(ROOT)): trace.scenario for path, trace in traces}
                episodes |= {str(i): plan.episode(i) for i in range(RELEASES[name])}
            else:
                episodes = {each.label: each.scenario for each in record}
            futures = {label: pool.submit(Runner.play, each) for label, each in episodes.items()}
            for label, future in futures.items():
                yield played(label, episodes[label], future.result())


def faulty_tree(folder: Path) -> Tree:
    sys.path.append(str(ROOT / "tests"))
    from faults import VLLM_FAULTS

    faults = [change for changes in edits.SIDE_FAULTS.values() for change in changes]
    faults += VLLM_FAULTS.values()
    return Tree("faulty", edits.edited_copy(find_tree("0.35.0").root, faults, folder))


def guided_search() -> Iterator[Played]:
    with Pool(Target(find_tree("0.36.0")), default_jobs()) as pool:
        coverage, plan = prepare(pool, search := Search(1000))
        guide = Guide(search.stream, features=coverage.features)
        for batch in batches(pool, plan, Budget(search).ranges(), guide):
            for index in batch.scenarios:
                symptoms = (w.cause.symptom for w in batch.witnesses if w.episode == index)
                yield Played(str(index), None, {" ".join(each).strip(): "" for each in symptoms})


def compare(name: str, record: list[Played], now: list[Played], messages: bool) -> bool:
    differences: dict[str, list[str]] = {}
    for old, new in zip(record, now, strict=True):
        notes = [f"situation {each}" for each in {*old.situations} ^ {*new.situations}]
        if old.violations.keys() != new.violations.keys():
            notes = [f"{sorted(old.violations)} is now {sorted(new.violations)}"]
        elif messages:
            notes += [
                f"message of {k}" for k, v in old.violations.items() if v != new.violations[k]
            ]
        for note in notes:
            differences.setdefault(note, []).append(old.label)
    found = Counter(symptom for each in now for symptom in each.violations)
    print(f"{name}: {len(now)} episodes, {found.total()} findings of {len(found)} symptoms")
    for note, labels in differences.items():
        print(f"    {len(labels)} times, as in {', '.join(labels[:3])}: {note}")
    return not differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=NAMES)
    parser.add_argument("--messages", action="store_true", help="Compare their wording too.")
    options, is_same = parser.parse_args(), True
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.only or NAMES:
        path, record = options.folder / f"{name}.json", None
        if options.action == "compare":
            record = msgspec.json.decode(path.read_bytes(), type=list[Played])
        play = on_vllm if name in RELEASES else in_process
        now = list(guided_search() if name == "search" else play(name, record))
        if record is None:
            path.write_bytes(msgspec.json.encode(now))
        else:
            is_same &= compare(name, record, now, options.messages)
    sys.exit(not is_same)


if __name__ == "__main__":
    main()
