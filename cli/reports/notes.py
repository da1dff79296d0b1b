"""What a search explored and what it did not, as labelled lines."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pagedcheck.properties.gate.reach import Reach
    from pagedcheck.properties.search.coverage import Coverage

Notes = list[tuple[str, str]]
DETAILS = ("Features", "Reached", "Not run", "Pairs", "Modelled")
"""The labels that a terminal shows only with `--verbose`."""
MAX_PAIRS, MAX_RANGES = 8, 12


def _some(texts: list[str], most: int) -> str:
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if texts[most:] else "")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def change_notes(reach: Reach) -> Notes:
    lines, files = _count(reach.num_lines, "line"), _count(len(reach.files), "Python file")
    notes = [("Changed", f"{lines} of code in {files}")]
    unreached = reach.unreached_lines.items()
    return notes + [("Did not run", f"{path}: {_some(r, MAX_RANGES)}") for path, r in unreached]


def search_notes(coverage: Coverage, seconds: float) -> Notes:
    total = coverage.total
    reached = sorted(total.situations.get("", {}).items())
    notes = [
        ("Explored", f"{total.episodes:,} episodes, {total.steps:,} steps, {seconds:.0f} s"),
        ("Features", ", ".join(coverage.checked) or "none"),
        ("Reached", ", ".join(f"{name} {count:,}" for name, count in reached) or "nothing"),
    ]
    by_reason: dict[str, list[str]] = {}
    for name, reason in coverage.not_checked.items():
        by_reason.setdefault(reason, []).append(name)
    notes += [("Not checked", f"{', '.join(n)}: {why}") for why, n in by_reason.items()]
    notes += [("Not run", f"{n} scenarios: {why}") for why, n in total.refusals.most_common()]
    if coverage.num_pairs:
        notes += _pair_notes(coverage)
    if "pd" in coverage.checked and "connector-workers" not in coverage.checked:
        notes.append(("Modelled", "how a P/D connector's worker pairs blocks (from the end)"))
    return notes


def _pair_notes(coverage: Coverage) -> Notes:
    unmet, refused = coverage.unmet_pairs, coverage.refused_pairs
    met = coverage.num_pairs - len(unmet) - len(refused)
    notes = [("Pairs", f"{met:,} of {coverage.num_pairs:,} pairs of options met")]
    for label, pairs in (("not met", unmet), ("met only in scenarios not run", refused)):
        if pairs:
            shown = _some([" + ".join(pair) for pair in pairs], MAX_PAIRS)
            notes.append(("Pairs", f"{label}: {shown}"))
    return notes
