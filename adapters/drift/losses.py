"""Tells a name that a tree has lost from one that it never had.

`releases.json` records which releases have each name that the adapter uses. A tree should have the
names of the release that it is most like. `benchmarks/names.py` writes the record.
"""

import json
from pathlib import Path

from pagedcheck.adapters.drift.renames import spellings
from pagedcheck.adapters.drift.usage import uses
from pagedcheck.adapters.drift.vocabulary import Vocabulary
from pagedcheck.adapters.trees.declarations import FILE, NEW_NAME, line_for
from pagedcheck.spec.errors import MOVED, CouldNotCheck

RECORD = Path(__file__).with_name("releases.json")
HAS, LACKS = "x", "."


def lost_names(tree: Vocabulary) -> set[str]:
    record = json.loads(RECORD.read_bytes())
    names: dict[str, str] = record["names"]
    present = {name for name in names if name in tree}
    columns = reversed(range(len(record["releases"])))  # In a tie, the newer one.
    releases = [{name for name, row in names.items() if row[i] == HAS} for i in columns]
    return min(releases, key=lambda release: len(release ^ present)) - present


def _line_for(name: str) -> str:
    word = name if name.startswith("vllm.") else name.rpartition(".")[2]
    return line_for("renamed", spellings(word)[0], NEW_NAME)


def lost_features(tree: Vocabulary) -> dict[str, str]:
    """Each with the reason. Raises `CouldNotCheck` if no episode can run."""
    lost, features = lost_names(tree), dict[str, str]()
    for use in uses() if lost else ():
        if use.name in lost:
            reason = (
                f"{MOVED}: it has lost {use.name}, which {use.file} uses. For a plain rename, add"
                f" this line to {FILE} in its root: {_line_for(use.name)}"
            )
            if use.features is None:
                raise CouldNotCheck(f"No feature can run. {reason}")
            features = dict.fromkeys(use.features, reason) | features
    return features
