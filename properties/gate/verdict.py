"""The pre-merge gate: does head break an invariant that held on base?"""

from contextlib import closing
from dataclasses import dataclass, field

from pagedcheck.properties.gate.changes import as_ranges, changed_lines
from pagedcheck.properties.gate.comparison import Comparison
from pagedcheck.properties.gate.labelling import Labeller
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import Progress, SearchResult
from pagedcheck.properties.workers import Workers


@dataclass
class GateResult(SearchResult):
    num_changed_lines: int = 0
    unreached_lines: dict[str, list[str]] = field(default_factory=dict)
    newly_refused: list[str] = field(default_factory=list)


def run_gate(base: Workers, head: Workers, search: Search, progress: Progress) -> GateResult:
    """The pools' targets must log decisions."""
    assert base.target.tree is not None and head.target.tree is not None
    progress("Loading both trees", 0)
    changed = changed_lines(base.target.tree.root, head.target.tree.root)
    comparison = Comparison(base, head, search, changed, progress)
    result = GateResult(comparison.coverage, num_changed_lines=len(changed))
    with closing(Labeller(comparison)) as labeller:
        try:
            comparison.run(lambda: search.fail_fast and labeller.has_new())
            labeller.label()
            result.newly_refused = comparison.newly_refused
        except KeyboardInterrupt:
            result.problem, result.was_interrupted = "The gate was interrupted.", True
    result.findings = labeller.findings()
    unreached = changed - comparison.guide.examples.keys()
    result.unreached_lines = as_ranges(unreached, head.target.tree.root)
    result.problem = result.problem or labeller.problem or comparison.shortfall
    result.seconds = comparison.budget.seconds
    return result
