"""How much of a change ran."""

from collections.abc import Collection
from typing import NamedTuple

from pagedcheck.properties.branches.sites import Branch
from pagedcheck.properties.gate.changes import Change, SourceLine, as_ranges


class Reach(NamedTuple):
    num_lines: int
    num_branches: int
    num_reached: int
    unreached_lines: dict[str, list[str]]
    """Those with a branch that did not run."""
    files: list[str]
    is_loaded: bool = True
    """Whether a check runs or reads any of the files."""

    @property
    def percent(self) -> float:
        return 100 * self.num_reached / self.num_branches if self.num_branches else 100.0

    @property
    def words(self) -> str:
        if not self.is_loaded:
            return "The change touches nothing we load, so nothing was searched."
        if not self.num_branches:
            return "The change has no branch for an episode to run."
        # Rounded down, so that 100% is all of it.
        share = f"{int(self.percent)}% of the change ran"
        return f"{share} ({self.num_reached:,} of {self.num_branches:,} branches)."


def reach_of(change: Change, reached: Collection[Branch], tested: Collection[str] = ()) -> Reach:
    """The kernels in the `tested` files have tests of their own, so they count only if they ran."""
    lines: set[SourceLine] = set()
    unreached: set[SourceLine] = set()
    num_branches = num_reached = 0
    for name, file in change.files.items():
        for site in file.sites:
            if site.branch.kind == "kernel" and name in tested and site.branch not in reached:
                continue
            own = {(name, line) for line in file.lines.intersection(site.lines)}
            lines |= own
            num_branches += 1
            if site.branch in reached:
                num_reached += 1
            else:
                unreached |= own
    return Reach(len(lines), num_branches, num_reached, as_ranges(unreached), list(change.files))
