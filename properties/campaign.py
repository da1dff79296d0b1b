"""A seeded search on all cores."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from pagedcheck.properties.causes import Causes
from pagedcheck.properties.coverage import Coverage
from pagedcheck.properties.known import Known, still_open
from pagedcheck.properties.line_watch import Line
from pagedcheck.properties.plan import Plan
from pagedcheck.properties.pool import Pool
from pagedcheck.properties.runner import HANG, Batch, Runner
from pagedcheck.spec.finding import Finding
from pagedcheck.spec.trace import Trace

BATCH = 20
MAX_HANGS = 3
"""Each hang costs seconds, so a search that keeps meeting them stops early."""

Progress = Callable[[str, float], None]
"""Called with a description and the fraction done."""


@dataclass(frozen=True)
class Search:
    episodes: int
    seconds: float | None = None
    """If set, the budget is this instead of `episodes`."""
    features: tuple[str, ...] | None = None
    seed: int = 0
    fail_fast: bool = False
    known: dict[Path, Trace] = field(default_factory=dict)


@dataclass
class Result:
    coverage: Coverage
    findings: list[Finding] = field(default_factory=list)
    known: list[Known] = field(default_factory=list)
    seconds: float = 0.0
    problem: str | None = None
    """Why this is not a pass, even if nothing new was found."""
    was_interrupted: bool = False


class Budget:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.start = time.monotonic()

    def spent(self, episodes: int) -> float:
        if self.search.seconds is not None:
            return (time.monotonic() - self.start) / self.search.seconds
        return episodes / self.search.episodes

    def ranges(self, first: int = 0, share: float = 1.0) -> Iterator[range]:
        """Batches of episodes, until this share of the budget is spent."""
        for start in itertools.count(first, BATCH):
            if self.spent(start) >= share:
                return
            limit = self.search.episodes if self.search.seconds is None else start + BATCH
            yield range(start, min(start + BATCH, limit))


def batches(
    pool: Pool, plan: Plan, ranges: Iterator[range], watch: Collection[Line] = ()
) -> Iterator[Batch]:
    """Runs ahead on every worker, and yields in order."""
    pending: deque[Future[Batch]] = deque()
    while True:
        for episodes in itertools.islice(ranges, 2 * pool.jobs - len(pending)):
            pending.append(pool.submit(Runner.search, plan, episodes, tuple(watch)))
        if not pending:
            return
        yield pending.popleft().result()


def count_hangs(batch: Batch) -> int:
    return sum(witness.cause.symptom[0] == HANG for witness in batch.witnesses)


def run_campaign(pool: Pool, search: Search, progress: Progress = lambda *_: None) -> Result:
    progress(f"Loading {pool.target.title}", 0)
    result = Result(Coverage(search.features, pool.submit(Runner.lacks).result()))
    coverage, budget = result.coverage, Budget(search)
    plan = Plan.with_edges(search.seed, coverage.features)
    known = still_open(pool, search.known)
    causes = Causes(
        lambda w: pool.submit(Runner.shrink, plan.episode(w.episode), w.cause.symptom),
        [entry.finding.cause for entry in known],
    )
    hangs = 0
    try:
        # With features named but none of them available, there is nothing to search.
        ranges = budget.ranges() if coverage.features or not search.features else iter(())
        for batch in batches(pool, plan, ranges):
            coverage.add(batch)
            causes.add(batch.witnesses)
            if search.fail_fast:
                causes.finish()
            hangs += count_hangs(batch)
            if hangs >= MAX_HANGS or (search.fail_fast and causes.findings):
                result.problem = "The search stopped early."
                break
            spent = budget.spent(coverage.total.episodes)
            progress(f"Searching, {len(causes.findings)} found", spent)
        progress("Shrinking", 1)
        causes.finish()
    except KeyboardInterrupt:
        result.problem, result.was_interrupted = "The search was interrupted.", True
        result.findings = _as_they_are(pool, plan, causes)
    result.findings += causes.findings
    result.known = [entry for entry in known if entry.finding.cause in causes.known_seen]
    result.seconds = time.monotonic() - budget.start
    result.problem = result.problem or causes.problem or coverage.shortfall
    return result


def _as_they_are(pool: Pool, plan: Plan, causes: Causes) -> list[Finding]:
    """Findings for the witnesses that there was no time to shrink."""
    findings = []
    for witness in causes.unshrunk:
        scenario = plan.episode(witness.episode)
        violation = pool.submit(Runner.violation, scenario, witness.cause.symptom).result()
        if violation is not None:
            findings.append(Finding(scenario, violation, episode=witness.episode))
    return findings
