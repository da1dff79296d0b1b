"""Writes the tables of invariants, features and defects: `make docs`."""

import inspect
import re
from pathlib import Path

from pagedcheck.properties.search.defects import SHIPPED, Defect, read_defects
from pagedcheck.reference.backend import FEATURES_RUN
from pagedcheck.spec.features import FEATURE
from pagedcheck.spec.invariants import INVARIANTS


def _table(*rows: tuple[str, ...]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    return "".join([lines[0], "|---" * len(rows[0]) + "|\n", *lines[1:]])


def _invariant(kind: type) -> tuple[str, ...]:
    source = kind.__module__.removeprefix("pagedcheck.").replace(".", "/")
    return f"[`{kind.name}`](../{source}.py)", kind.claim(), kind.silent


def _feature(feature: object) -> tuple[str, ...]:
    needs = " and ".join(re.sub(r"(?!or\b)\b([\w-]+)", r"`\1`", need) for need in feature.needs)
    adds = " ".join(inspect.getdoc(feature).split())
    return f"`{feature.name}`", adds, needs, "yes" * (feature.name in FEATURES_RUN)


def _defect(defect: Defect) -> tuple[str, ...]:
    facts, edits = defect.facts, defect.patch.edits if defect.patch else ()
    added, removed = sum(e.adds.count("\n") for e in edits), sum(e.removes for e in edits)
    return (
        f"[{facts.name}]({defect.folder.name}/)",
        facts.effect,
        f"{facts.production.capitalize()}: {facts.needs}",
        f"+{added} -{removed}" if edits else "None",
    )


TABLES = {
    "../counterexamples/README.md": _table(
        ("Defect", "Effect", "Reached in production", "Patch"), *map(_defect, read_defects(SHIPPED))
    ),
    "invariants.md": _table(("Invariant", "Claim", "Silent when"), *map(_invariant, INVARIANTS)),
    "features.md": _table(
        ("Feature", "Adds", "Needs", "On the reference"), *map(_feature, FEATURE.values())
    ),
}


def with_table(name: str) -> str:
    """The page, with its first table written anew."""
    table, page = TABLES[name], Path(__file__).parent / name
    return re.sub(r"(^\|.*\n)+", lambda _: table, page.read_text(), count=1, flags=re.MULTILINE)


if __name__ == "__main__":
    for name in TABLES:
        (Path(__file__).parent / name).write_text(with_table(name))
