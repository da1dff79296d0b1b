"""Writes the tables that come from the classes of invariants and features: `make docs`."""

import inspect
import re
from pathlib import Path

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


TABLES = {
    "invariants.md": _table(("Invariant", "Claim", "Silent when"), *map(_invariant, INVARIANTS)),
    "features.md": _table(
        ("Feature", "Adds", "Needs", "On the reference"), *map(_feature, FEATURE.values())
    ),
}


def with_table(page: Path) -> str:
    """The page, with its first table written anew."""
    table = TABLES[page.name]
    return re.sub(r"(^\|.*\n)+", lambda _: table, page.read_text(), count=1, flags=re.MULTILINE)


if __name__ == "__main__":
    for name in TABLES:
        page = Path(__file__).with_name(name)
        page.write_text(with_table(page))
