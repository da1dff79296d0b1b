"""Stores the difference between a release and an edited copy as the patch of a defect.

python benchmarks/record_patch.py DEFECT FOLDER [--vllm V]

FOLDER holds `vllm/`, whole or just the edited files.
"""

import argparse
import json
from pathlib import Path

from msgspec.structs import asdict

from pagedcheck.adapters.trees.patches import Edit, edits_between
from pagedcheck.adapters.trees.releases import find_tree

COUNTEREXAMPLES = Path(__file__).parent.parent / "counterexamples"


def as_toml(edit: Edit) -> str:
    fields = asdict(edit)
    adds = fields.pop("adds")
    lines = [f"{name} = {json.dumps(value)}" for name, value in fields.items()]
    return "\n".join(["[[edits]]", *lines, f"adds = '''\n{adds}'''\n"])


def record(defect: str, folder: Path, release: str) -> None:
    root, edits = find_tree(release).root, []
    for path in sorted(folder.glob("vllm/**/*.py")):
        file = str(path.relative_to(folder))
        old, new = (each.read_text("utf-8").splitlines(True) for each in (root / file, path))
        edits += edits_between(file, old, new) if old != new else ()
    if not edits:
        raise SystemExit(f"{folder} has no file that differs from {release}.")
    (COUNTEREXAMPLES / defect / "patch.toml").write_text("\n".join(map(as_toml, edits)), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("defect")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--vllm", default="0.36.0")
    options = parser.parse_args()
    record(options.defect, options.folder, options.vllm)
