"""Runs the same episodes on base and head, aimed at the changed lines, and sorts what breaks."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from functools import cached_property

from pagedcheck.properties.gate.line_watch import SourceLine
from pagedcheck.properties.runner import Runner, count_hangs
from pagedcheck.properties.search.batch import Batch, Witness
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.campaign import MAX_HANGS, Progress, batches, prepare
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.properties.search.guide import Guide
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.errors import ASSERTS, Unsupported
from pagedcheck.spec.scenario import Scenario

REFUSALS_TRIED = 4
"""On base, for each of head's reasons."""


class Comparison:
    def __init__(
        self,
        base: Workers,
        head: Workers,
        search: Search,
        changed: Collection[SourceLine],
        progress: Progress,
    ) -> None:
        self.base, self.head, self.search, self.progress = base, head, search, progress
        self.coverage, self.plan = prepare(head, search)
        self.base_coverage = Coverage(search.features, base.submit(Runner.lacks).result())
        self.budget = Budget(search)
        self.guide = Guide(search.stream, features=self.plan.features, lines=changed)
        self.on_both: list[Witness] = []
        self.on_head: list[Witness] = []
        self.on_base: list[Witness] = []
        self.decisions_differ = False
        """In some episode that both trees pass."""
        self.stopped_early = False
        self._refused: dict[str, list[Scenario]] = {}
        """By head, for each reason."""

    def run(self, has_seen_enough: Callable[[], bool]) -> None:
        hangs = 0
        for on_head, on_base in self._pairs():
            self._compare(on_head, on_base)
            spent = self.budget.spent(self.coverage.total.episodes)
            self.progress("Searching both trees", 0.8 * spent)
            hangs += count_hangs(on_head) + count_hangs(on_base)
            if hangs >= MAX_HANGS or has_seen_enough():
                self.stopped_early = True
                return

    def _pairs(self) -> Iterator[tuple[Batch, Batch]]:
        """Head chooses the episodes, and base follows a little behind."""
        behind: deque[tuple[Batch, Future[Batch]]] = deque()
        for batch in batches(self.head, self.plan, self.budget.ranges(), self.guide):
            behind.append((batch, self.base.submit(Runner.repeat, tuple(batch.scenarios.items()))))
            while behind and (behind[0][1].done() or len(behind) > self.base.jobs):
                on_head, on_base = behind.popleft()
                yield on_head, on_base.result()
        yield from ((on_head, on_base.result()) for on_head, on_base in behind)

    def _compare(self, on_head: Batch, on_base: Batch) -> None:
        self.coverage.total.add(on_head)
        self.base_coverage.total.add(on_base)
        for reason, scenario in on_head.refused.items():
            self._refused.setdefault(reason, []).append(scenario)
        clean = on_head.digests.keys() & on_base.digests.keys()
        self.decisions_differ |= any(on_head.digests[i] != on_base.digests[i] for i in clean)

        def broken(witness: Witness) -> tuple[int, str]:
            return witness.episode, witness.cause.symptom[0]

        in_head, in_base = set(map(broken, on_head.witnesses)), set(map(broken, on_base.witnesses))
        # An episode that one side could not judge says nothing of the change.
        unjudged = on_head.unjudged | on_base.unjudged
        for witness in (w for w in on_head.witnesses if w.episode not in unjudged):
            (self.on_both if broken(witness) in in_base else self.on_head).append(witness)
        self.on_base += [
            w for w in on_base.witnesses if broken(w) not in in_head and w.episode not in unjudged
        ]

    @cached_property
    def newly_refused(self) -> list[str]:
        """Head's reasons for refusing scenarios that base runs."""
        tries = [
            (reason, self.base.submit(Runner.play, scenario))
            for reason, scenarios in self._refused.items()
            for scenario in scenarios[:REFUSALS_TRIED]
        ]
        return sorted({why for why, run in tries if not isinstance(run.result(), Unsupported)})

    @property
    def shortfall(self) -> str | None:
        """Why this is not a pass, even if nothing is new."""
        if self.stopped_early:
            return "The search stopped early."
        lacking, on_base = self.coverage.lacking, self.base_coverage
        if self.coverage.moved:
            return self.coverage.shortfall
        if on_base.moved:
            return f"On base: {on_base.shortfall}"
        never_drawn = self.coverage.lacks.keys() & set(on_base.features)
        if lost := [name for name in lacking if name in on_base.checked or name in never_drawn]:
            return f"Base runs {', '.join(lost)}, and head refuses: {lacking[lost[0]]}."
        # A change may forbid a configuration on purpose, but it would not do so by an assertion.
        if broken := [reason for reason in self.newly_refused if reason.startswith(ASSERTS)]:
            return f"Head does not start with a configuration that base runs: {broken[0]}."
        return self.coverage.shortfall
