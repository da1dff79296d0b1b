"""A seeded, guided search on all cores."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec import field as struct_field
from msgspec.structs import replace

from pagedcheck.properties.cures import Remedy, recognise
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner, count_hangs
from pagedcheck.properties.search.batch import Batch, Tally, Witness
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.causes import Causes
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.properties.search.guide import Guide, GuideState
from pagedcheck.properties.search.known import Known, remedies_for, still_open
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.finding import Cause, Finding, Violation

MAX_HANGS = 3
"""Each hang costs seconds, so a search that keeps meeting them stops early."""

Progress = Callable[[str, float], None]
"""Called with a description and the fraction done."""


@dataclass
class SearchResult:
    coverage: Coverage
    findings: list[Finding] = field(default_factory=list)
    known: list[Known] = field(default_factory=list)
    seconds: float = 0.0
    problem: str | None = None
    """Why this is not a pass, even if nothing new was found."""
    was_interrupted: bool = False


class Checkpoint(Struct):
    """All that it takes to go on with a campaign."""

    next_episode: int = 0
    seconds: float = 0.0
    total: Tally = struct_field(default_factory=Tally)
    findings: list[Finding] = []
    unshrunk: list[Witness] = []
    known_seen: list[Cause] = []
    problem: str | None = None
    guide: GuideState = struct_field(default_factory=GuideState, name="lore")  # Its logbook key.


def prepare(pool: Workers, search: Search) -> tuple[Coverage, Plan]:
    """Z3 looks for the edges while the pool loads."""
    plan = replace(
        Plan.with_edges(search.seed),
        runner_percent=search.runner_percent,
        connectors=search.connectors,
    )
    coverage = Coverage(search.features, pool.submit(Runner.lacks).result())
    return coverage, plan.limited_to(coverage.features)


def batches(pool: Workers, plan: Plan, ranges: Iterator[range], guide: Guide) -> Iterator[Batch]:
    """Runs ahead on every worker, and yields in order."""
    pending: deque[Future[Batch]] = deque()
    batch = None
    while True:
        room = min(3 * pool.jobs - len(pending), len(guide.hints))
        for episodes in itertools.islice(ranges, room):
            pending.append(pool.submit(Runner.search, plan, episodes, guide.hints.popleft()))
        if batch is not None:
            yield batch
        if not pending:
            return
        guide.learn(batch := pending.popleft().result())


class Campaign:
    def __init__(self, pool: Workers, search: Search, start: Checkpoint | None = None) -> None:
        self.pool, self.search = pool, search
        self.start = start = start or Checkpoint()
        self.coverage, self.plan = prepare(pool, search)
        self.coverage.total.add(start.total)
        self.budget = Budget(search, start.seconds)
        self.guide = Guide(search.stream, start.guide, self.coverage.features)
        self.next_episode = start.next_episode
        self.known = still_open(pool, search.known)
        remedies = remedies_for(pool, self.known)
        self.causes = Causes(
            lambda witness: pool.submit(shrink_and_recognise, witness, remedies),
            [entry.finding.cause for entry in self.known],
        )
        self.causes.known_seen.update(start.known_seen)
        self.causes.problem = start.problem
        # The code or the known defects may have changed since, so each is judged anew.
        earlier = [Witness(f.episode or 0, f.cause, f.scenario) for f in start.findings]
        self.causes.add(
            Witness(old.episode, Cause(violation.symptom, old.cause.preconditions), old.scenario)
            for old in earlier + start.unshrunk
            for violation in pool.submit(Runner.violations, old.scenario).result()
        )

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            self.next_episode,
            self.budget.seconds,
            self.coverage.total,
            self.causes.findings,
            self.causes.unshrunk,
            list(self.causes.known_seen),
            self.causes.problem,
            self.guide.state,
        )

    def run(self, progress: Progress) -> SearchResult:
        causes, result = self.causes, SearchResult(self.coverage)
        try:
            if not self._search(progress):
                causes.problem = causes.problem or "The search stopped early."
            progress("Shrinking", 1)
            causes.finish(lambda: progress("Shrinking", 1))
        except KeyboardInterrupt:
            result.problem, result.was_interrupted = "The search was interrupted.", True
            firsts = {w.cause.symptom: w for w in reversed(causes.unshrunk)}
            result.findings = list(map(_unshrunk, firsts.values()))
        result.findings += causes.findings
        result.known = [entry for entry in self.known if entry.finding.cause in causes.known_seen]
        result.seconds = self.budget.seconds
        result.problem = result.problem or causes.problem or self.coverage.shortfall
        return result

    def _search(self, progress: Progress) -> bool:
        """Whether the whole budget was spent."""
        search, causes, hangs = self.search, self.causes, 0
        if search.features and not self.coverage.features:
            return True  # None of those that were named is available.
        ranges = self.budget.ranges(self.next_episode)
        for batch in batches(self.pool, self.plan, ranges, self.guide):
            causes.add(batch.witnesses)
            self.coverage.total.add(batch)
            self.next_episode = max(batch.scenarios) + 1
            if search.fail_fast:
                causes.finish()
            hangs += count_hangs(batch)
            if hangs >= MAX_HANGS or (search.fail_fast and causes.new):
                return False
            spent = self.budget.spent(self.next_episode)
            progress(f"Searching, {len(causes.new)} found", spent)
        return True


def shrink_and_recognise(
    runner: Runner, witness: Witness, remedies: list[Remedy]
) -> Finding | None:
    finding = runner.shrink(witness.scenario, witness.cause.symptom)
    return finding and recognise(runner, finding, remedies)


def _unshrunk(witness: Witness) -> Finding:
    """Asking a worker for more would mean waiting for all the work that it has queued."""
    message = "The search was interrupted before this was shrunk. Replay it to see what happens."
    return Finding(
        witness.scenario, Violation(*witness.cause.symptom, message), episode=witness.episode
    )


def run_campaign(
    pool: Workers, search: Search, progress: Progress = lambda *_: None
) -> SearchResult:
    progress(f"Loading {pool.target.title}", 0)
    return Campaign(pool, search).run(progress)
