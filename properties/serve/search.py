"""Searches one deployment, and names the listed defect behind each failure."""

from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from pagedcheck.properties.cures import Remedy
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.batch import BATCH, Witness
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.campaign import Progress, SearchResult
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.properties.search.defects import defect_of
from pagedcheck.properties.search.known import remedies_for, still_open
from pagedcheck.properties.serve import episodes
from pagedcheck.properties.serve.scaling import deployment_features
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.finding import Cause, Finding
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.scenario import Scenario
from pagedcheck.spec.served import Served

NEIGHBOURS = 12
"""Of each known trace."""
ROUND = 10 * BATCH
"""Episodes. Each round knows the defects that the earlier ones have named."""
T = TypeVar("T")


def _parts(items: list[T]) -> list[list[T]]:
    return [items[start : start + BATCH] for start in range(0, len(items), BATCH)]


class DeploymentSearch:
    def __init__(self, pool: Workers, served: Served, search: Search) -> None:
        self.pool, self.served, self.search = pool, served, search
        required, _ = deployment_features(served)
        lacks = pool.submit(Runner.lacks).result()
        self.result = SearchResult(Coverage(tuple(sorted(required)), lacks))
        self.known = still_open(pool, search.known)
        self.remedies = remedies_for(pool, self.known)
        self.named: dict[str, Finding] = {}
        self._explained: list[Cause] = []
        """By findings that no patch cures."""

    def run(self, progress: Progress) -> SearchResult:
        result, budget, scenarios = self.result, Budget(self.search), self._scenarios()
        total, size = result.coverage.total, min(ROUND, self.search.episodes)
        try:
            while budget.spent(total.episodes) < 1 and (some := list(islice(scenarios, size))):
                tasks = [self.pool.submit(episodes.play_all, p, self._cures) for p in _parts(some)]
                witnesses = []
                for batch in (task.result() for task in tasks):
                    total.add(batch)
                    witnesses += batch.witnesses
                self._identify(witnesses)
                found = len(self.named) + len(result.findings)
                progress(f"Searching, {found} found", budget.spent(total.episodes))
                if self.search.fail_fast and found:
                    break
        except KeyboardInterrupt:
            result.problem, result.was_interrupted = "The search was interrupted.", True
        result.findings += self.named.values()
        result.seconds = budget.seconds
        return result

    @property
    def _cures(self) -> list[Remedy]:
        return [remedy for remedy in self.remedies if remedy.defect in self.named]

    def _scenarios(self) -> Iterator[Scenario]:
        """The known traces take at most half of the budget, and each gets its turn early."""
        traces = dict.fromkeys(entry.finding.scenario for entry in self.known)
        lists = [episodes.near(self.served, trace, NEIGHBOURS) for trace in traces]
        by_turns = (each[n] for n in range(NEIGHBOURS + 1) for each in lists if n < len(each))
        yield from islice(dict.fromkeys(by_turns), self.search.episodes // 2)
        illegal, number = 0, 0
        while illegal < ROUND:
            scenario, number = episodes.fresh(self.served, self.search.seed, number), number + 1
            problem = first_problem(scenario)
            illegal = illegal + 1 if problem else 0
            if not problem:
                yield scenario
        self.result.problem = f"No scenario can stand for this deployment: {problem}."

    def _identify(self, witnesses: list[Witness]) -> None:
        """One of each symptom at a time, since most of the others are the same defect."""
        while witnesses := [
            w for w in witnesses if not any(c.explains(w.cause) for c in self._explained)
        ]:
            witnesses.sort(key=lambda each: len(each.scenario.events), reverse=True)
            firsts = {each.cause.symptom: each for each in witnesses}.values()
            tasks = [
                (each, self.pool.submit(episodes.identify, self.served, each, self.remedies))
                for each in firsts
            ]
            for witness, task in tasks:
                self._record(witness, task.result())
            others = [each for each in witnesses if each not in firsts]
            left = [self.pool.submit(episodes.uncured, p, self._cures) for p in _parts(others)]
            witnesses = [each for task in left for each in task.result()]

    def _record(self, witness: Witness, finding: Finding | None) -> None:
        if finding is None:
            self.result.problem = "An episode broke an invariant once and not again."
        elif finding.defect is not None:
            if finding.defect in self.named:  # Its patch cures the shrunk episode only.
                self._explained.append(witness.cause)
            self.named.setdefault(finding.defect, finding)
        elif not any(cause.explains(finding.cause) for cause in self._explained):
            self._explained += [finding.cause, witness.cause]
            if defect := self._unpatched_like(finding):
                self.named.setdefault(defect, replace(finding, status="known", defect=defect))
            else:
                self.result.findings.append(finding)

    def _unpatched_like(self, finding: Finding) -> str | None:
        patched = {remedy.defect for remedy in self.remedies}
        alike = (defect_of(k.path) for k in self.known if k.finding.cause.explains(finding.cause))
        return next((defect for defect in alike if defect not in patched), None)
