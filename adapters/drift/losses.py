"""Tells a name that a tree has lost from one that it never had.

`releases.json` records which releases have each name that the adapter uses. A tree should have the
names of the release that it is most like. `benchmarks/names.py` writes the record.
"""

import json
from pathlib import Path

from pagedcheck.adapters.drift.usage import uses
from pagedcheck.adapters.drift.vocabulary import Vocabulary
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


def lost_features(tree: Vocabulary) -> dict[str, str]:
    """Each with the reason. Raises `CouldNotCheck` if no episode can run."""
    lost, features = lost_names(tree), dict[str, str]()
    for use in uses() if lost else ():
        if use.name in lost:
            reason = (
                f"{MOVED}: it has lost {use.name}, which {use.file} uses. For a plain rename, add"
                " a line to adapters/drift/renames.py"
            )
            if use.features is None:
                raise CouldNotCheck(f"{reason}. Every feature needs it.")
            features = dict.fromkeys(use.features, reason) | features
    return features
