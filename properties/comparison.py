"""Runs the same episodes on base and head, aimed at the changed lines, and sorts what breaks."""

import itertools
from collections.abc import Callable

from msgspec.structs import replace

from pagedcheck.properties.campaign import MAX_HANGS, Budget, Progress, Search, batches, count_hangs
from pagedcheck.properties.coverage import Coverage
from pagedcheck.properties.line_watch import Line
from pagedcheck.properties.plan import Plan
from pagedcheck.properties.pool import Pool
from pagedcheck.properties.runner import Batch, Runner, Witness
from pagedcheck.spec.scenario import Scenario

SCOUTING_SHARE = 0.25
"""The part of the budget that learns which episodes reach the changed lines."""
RARE = 0.25
"""A line that a larger share of episodes reaches needs no aiming."""


class Comparison:
    def __init__(self, base: Pool, head: Pool, search: Search, progress: Progress) -> None:
        self.base, self.head, self.search, self.progress = base, head, search, progress
        self.coverage = Coverage(search.features, head.submit(Runner.lacks).result())
        self.base_coverage = Coverage(search.features, base.submit(Runner.lacks).result())
        self.budget = Budget(search)
        self.plans: dict[int, Plan] = {}
        """By first episode."""
        self.reached: dict[Line, list[int]] = {}
        self.on_both: list[Witness] = []
        self.on_head: list[Witness] = []
        self.on_base: list[Witness] = []
        self.decisions_differ = False
        """In some episode that both trees pass."""
        self.num_hangs = 0
        self.stopped_early = False

    def run(self, changed: set[Line], has_seen_enough: Callable[[], bool]) -> None:
        plan = Plan.with_edges(self.search.seed, self.coverage.features)
        scouted = self._run(plan, 0, SCOUTING_SHARE, changed, has_seen_enough)
        rare = [found for _, found in sorted(self.reached.items()) if len(found) < RARE * scouted]
        # Each rarely reached line gets the same share of the aimed episodes.
        aims = tuple(
            index for found in rare for index in itertools.islice(itertools.cycle(found), 4)
        )
        if not self.stopped_early:
            unreached = changed - self.reached.keys()
            self._run(replace(plan, aims=aims), scouted, 1.0, unreached, has_seen_enough)

    def _run(
        self,
        plan: Plan,
        first: int,
        share: float,
        watch: set[Line],
        has_seen_enough: Callable[[], bool],
    ) -> int:
        """Returns the number of the next episode."""
        self.plans[first] = plan
        for_head, for_base, done = itertools.tee(self.budget.ranges(first, share), 3)
        pairs = zip(
            batches(self.head, plan, for_head, watch),
            batches(self.base, plan, for_base),
            done,
            strict=True,
        )
        for on_head, on_base, episodes in pairs:
            self._compare(on_head, on_base)
            first = episodes.stop
            self.progress("Searching both trees", 0.8 * self.budget.spent(first))
            self.num_hangs += count_hangs(on_head) + count_hangs(on_base)
            if self.num_hangs >= MAX_HANGS or has_seen_enough():
                self.stopped_early = True
                break
        return first

    def _compare(self, on_head: Batch, on_base: Batch) -> None:
        self.coverage.add(on_head)
        self.base_coverage.add(on_base)
        for line, episodes in on_head.reached.items():
            self.reached.setdefault(line, []).extend(episodes)
        clean = on_head.digests.keys() & on_base.digests.keys()
        self.decisions_differ |= any(on_head.digests[i] != on_base.digests[i] for i in clean)

        def broken(witness: Witness) -> tuple[int, str]:
            return witness.episode, witness.cause.symptom[0]

        in_head, in_base = set(map(broken, on_head.witnesses)), set(map(broken, on_base.witnesses))
        for witness in on_head.witnesses:
            (self.on_both if broken(witness) in in_base else self.on_head).append(witness)
        self.on_base += [witness for witness in on_base.witnesses if broken(witness) not in in_head]

    def scenario(self, witness: Witness) -> Scenario:
        first = max(first for first in self.plans if first <= witness.episode)
        return self.plans[first].episode(witness.episode)

    @property
    def shortfall(self) -> str | None:
        """Why this is not a pass, even if nothing is new."""
        if self.stopped_early:
            return "The search stopped early."
        lacking = self.coverage.lacking
        if lost := [name for name in lacking if name in self.base_coverage.checked]:
            return f"Base runs {', '.join(lost)}, and head refuses: {lacking[lost[0]]}."
        return self.coverage.shortfall
