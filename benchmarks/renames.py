"""Renames names that the adapter uses, each throughout a copy of vLLM, and runs the gate on each.

    python benchmarks/renames.py [--names 30] [--seed 0] [--episodes 160] [--only NAME]

A rename changes no behaviour. So the gate must exit with 3 and name what it lost, the features
that do not need the name must still be checked, and with one line in the table of renames it must
exit with 0. To save time each gate searches a few common features and those that need the name.
It resumes after a kill, and exits with 1 if any of this fails.
"""

import argparse
import json
import random
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Collection
from pathlib import Path

from pagedcheck.adapters.drift.losses import HAS, RECORD
from pagedcheck.adapters.drift.usage import uses
from pagedcheck.adapters.trees.declarations import FILE, line_for
from pagedcheck.adapters.trees.releases import Tree, cache_dir, find_tree
from pagedcheck.cli.commands.gate import gate_scheduler
from pagedcheck.execution.archive import digest_of
from pagedcheck.execution.pool import Pool, default_jobs
from pagedcheck.properties.generate.swarm import completed
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck
from pagedcheck.spec.features import parse_features

RELEASE = "0.36.0"
_BYTECODE = shutil.ignore_patterns("__pycache__")
COMMON = ("prefix-cache", "chunked-prefill", "async", "lora")


def renamable(root: Path) -> list[str]:
    """Compound names only: vLLM shares single words, and a model's config keys, with libraries
    that a rename would leave behind. A module's name would take its file along.
    """
    record = json.loads(RECORD.read_bytes())
    column = record["releases"].index(RELEASE)
    names = {n.rpartition(".")[2] for n, row in record["names"].items() if row[column] == HAS}
    library = Path(sysconfig.get_path("purelib"), "transformers")
    files = library / "configuration_utils.py", library / "models/llama/configuration_llama.py"
    shared = set(re.findall(r"\w+", "".join(file.read_text() for file in files)))
    shared |= {path.stem for path in root.rglob("*")}
    words = set(re.findall(r"\w+", "".join(p.read_text() for p in root.rglob("*.py"))))
    return sorted(n for n in names & words - shared if re.search(r"[a-z]_[a-z]|[a-z][A-Z]", n))


def new_name(name: str) -> str:
    return f"{name}V2" if name[0].isupper() else f"{name}_v2"


def renamed_copy(root: Path, names: Collection[str], folder: Path) -> Tree:
    pattern = re.compile(rf"\b({'|'.join(names)})\b")

    def copy(source: str, target: str) -> None:
        text = Path(source).read_text()
        if any(name in text for name in names):
            text = pattern.sub(lambda match: new_name(match[0]), text)
        Path(target).write_text(text)

    shutil.copytree(root / "vllm", folder / "vllm", copy_function=copy, ignore=_BYTECODE)
    return Tree("renamed", folder)


def declare(names: Collection[str], tree: Tree) -> None:
    lines = (line_for("renamed", name, new_name(name)) for name in names)
    (tree.root / FILE).write_text("\n".join(lines))


def gate(base: Pool, tree: Tree, search: Search) -> tuple[int, str, list[str]]:
    """Its exit status, its problem, and the features that it checked."""
    with Pool(Target(tree), base.jobs) as head, tempfile.TemporaryDirectory() as folder:
        try:
            result = gate_scheduler(base, head, search, Path(folder), lambda *_: None)
        except CouldNotCheck as error:
            return 3, str(error), []
    new = [item.message for item in result.new]
    problem = " ".join([*new, result.problem or "", *result.coverage.not_checked.values()])
    return 1 if new else 3 if result.problem else 0, problem, result.coverage.checked


def judge(base: Pool, name: str, episodes: int) -> dict[str, object]:
    assert base.target.tree is not None
    marks = [use.features for use in uses() if name in use.name.split(".")]
    lost = {feature for features in marks for feature in features or ()}
    needed = {each for feature in lost for each in completed([feature])}
    search = Search(episodes * (1 + len(lost) // 2), features=parse_features({*COMMON, *needed}))
    with tempfile.TemporaryDirectory() as folder:
        tree = renamed_copy(base.target.tree.root, [name], Path(folder, "tree"))
        status, problem, checked = gate(base, tree, search)
        declare([name], tree)
        mended, remaining, _ = gate(base, tree, search)
    others = [] if None in marks else [f for f in COMMON if lost.isdisjoint(completed([f]))]
    is_named = name in problem and "adapters/" in problem
    is_right = status == 3 and is_named and set(others) <= set(checked) and mended == 0
    return {
        "name": name,
        "costs": "everything" if None in marks else ", ".join(sorted(lost)),
        "status": status,
        "mended": mended,
        "right": is_right,
        "detail": "" if is_right else f"{problem} | checked {checked} | then {remaining}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=160)
    parser.add_argument("--jobs", type=int, default=default_jobs())
    parser.add_argument("--only", action="append")
    options = parser.parse_args()
    target = Target(find_tree(RELEASE, print))
    candidates = renamable(target.tree.root)
    names = options.only or random.Random(options.seed).sample(candidates, options.names)
    saved = cache_dir() / "benchmarks" / f"renames-{digest_of(target)}-{options.episodes}"
    saved.mkdir(parents=True, exist_ok=True)
    print(f"{len(names)} of {len(candidates)} names\n| Name | Costs | Status | With the line |")
    rows = []
    with Pool(target, options.jobs) as base:
        base.wait_until_loaded()
        for name in names:
            if not (path := saved / f"{name}.json").exists():
                path.write_text(json.dumps(judge(base, name, options.episodes)))
            rows.append(row := json.loads(path.read_text()))
            cells = f"`{name}`", row["costs"], row["status"], row["mended"]
            print("|", " | ".join(map(str, cells)), "|", row["detail"], flush=True)
    print(f"{sum(row['right'] for row in rows)} of {len(rows)} renames judged rightly")
    sys.exit(not all(row["right"] for row in rows))


if __name__ == "__main__":
    main()
