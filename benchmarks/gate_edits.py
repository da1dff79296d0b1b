"""Runs `pagedcheck gate` on edited copies of vLLM 0.36.0. Exits with 1 if a verdict is wrong.

python benchmarks/gate_edits.py KIND [--seed N] [--only TEXT] [--log FILE] [-- OPTIONS OF THE GATE]

A result goes to the log at once, so the same command goes on where a killed one stopped. The
findings stay beside the log.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

import connector_edits
import edits
import harmless
import reverts
import runner_edits
from survivors import RUNNER_LABELS

from pagedcheck.adapters.trees.releases import cache_dir, find_tree

RELEASE = "0.36.0"
RELEASES = ("0.33.0", "0.34.0", "0.35.0", RELEASE)
KNOWN = Path(__file__).parent.parent / "counterexamples"
KINDS: dict[str, tuple[dict[str, edits.Edit], int, list[str]]] = {
    "harmless": (harmless.HARMLESS, 0, []),
    "policies": (edits.HARMLESS, 0, []),
    "faults": (edits.FAULTS, 1, ["--fail-fast"]),
    "reverts": (reverts.REVERTS, 1, ["--fail-fast", "--known", str(KNOWN)]),
    "connector-reverts": (connector_edits.REVERTS, 1, ["--fail-fast"]),
    "runner-harmless": (runner_edits.HARMLESS, 0, []),
    "runner-mutants": ({}, 1, ["--fail-fast"]),  # Drawn by --seed.
}
"""The edits, the status that each should get, and the gate's options."""


def timed(*arguments: object) -> dict[str, Any]:
    command = [Path(sys.executable).with_name("pagedcheck"), *map(str, arguments), "--json"]
    start = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    report = json.loads(done.stdout)
    own = [each for each in report["findings"] if each["status"] in ("new", "fixed")]
    return {
        "status": done.returncode,
        "seconds": round(time.monotonic() - start),
        "episodes": report.get("episodes"),
        "branches": [report.get("reached_branches"), report.get("changed_branches")],
        "findings": [f"{f['status']} {f['signature']}: {Path(f['trace']).name}" for f in own],
        "problem": report["problem"] if done.returncode > 1 else None,
    }


def judge(kind: str, name: str, out: Path, options: list[str], with_check: bool) -> dict[str, Any]:
    if kind == "releases":
        base, head = name.split(" to ")
        return timed("gate", "--base", base, "--head", head, "--out", out, *options)
    table, _, usual = KINDS[kind]
    with tempfile.TemporaryDirectory() as folder:
        head = edits.edited_copy(find_tree(RELEASE).root, table[name], Path(folder))
        row = timed("gate", "--base", RELEASE, "--head", head, "--out", out, *usual, *options)
        if with_check:
            search = "--episodes", 2400, "--fail-fast", "--known", KNOWN
            row["check"] = timed("check", "--vllm", head, *search)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=[*KINDS, "releases"])
    parser.add_argument("--only", action="append", help="Those whose names have this text.")
    parser.add_argument("--log", type=Path, help="Default: in pagedcheck's cache, by kind.")
    parser.add_argument("--check", action="store_true", help="Time `check` on each as well.")
    parser.add_argument("--seed", type=int, default=0, help="Of the 60 mutants of the runner.")
    given, options = parser.parse_known_args()
    if given.kind == "runner-mutants":
        KINDS[given.kind][0].update(runner_edits.mutants(find_tree(RELEASE).root, given.seed, 60))
    options = [option for option in options if option != "--"]
    if given.kind == "releases":
        pairs = [*pairwise(RELEASES), *pairwise(RELEASES[::-1])]
        names, right = [f"{base} to {head}" for base, head in pairs], (0, 1)
    else:
        names, right = list(KINDS[given.kind][0]), (KINDS[given.kind][1],)
    names = [name for name in names if any(text in name for text in given.only or [""])]
    log = given.log or cache_dir() / "benchmarks" / f"gate-{given.kind}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    lines = log.read_text().splitlines() if log.exists() else []
    rows = {row["name"]: row for row in (json.loads(line) for line in lines if line.endswith("}"))}
    for name in (name for name in names if name not in rows):
        out = log.with_suffix("") / re.sub(r"[^\w.]+", "-", name)[:80]
        rows[name] = {"name": name, **judge(given.kind, name, out, options, given.check)}
        with log.open("a") as file:
            print(json.dumps(rows[name]), file=file)
        print(*rows[name].values(), sep=" | ", flush=True)
    if given.kind == "runner-mutants":
        label = {name: RUNNER_LABELS.get(name.split()[0], ("fault",))[0] for name in names}
        print("Labels and statuses:", dict(Counter((label[n], rows[n]["status"]) for n in names)))
        names = [name for name in names if label[name] not in ("equivalent", "policy")]
    wrong = [name for name in names if rows[name]["status"] not in right]
    seconds = [rows[name]["seconds"] for name in names]
    print(f"{len(names) - len(wrong)} of {len(names)} right. Wrong: {wrong}")
    print(f"Median {statistics.median(seconds)} s, longest {max(seconds)} s, from {log}")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
