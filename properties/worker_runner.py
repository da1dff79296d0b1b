"""A `Runner` as a worker process needs it."""

from pathlib import Path
from typing import Any

from pagedcheck.properties.runner import DEATH, HANG, Runner
from pagedcheck.simulator.world import Outcome
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.finding import Cause, Finding


class WorkerRunner(Runner):
    stays_isolated = False
    """The code under test has been seen to end or block its process, and will do so again."""

    def play(self, *arguments: Any, **options: Any) -> Outcome | Unsupported:
        outcome = super().play(*arguments, **options)
        if _breaks(outcome, DEATH):
            # The OOM killer and an operator's `kill` look the same, but do not follow an episode.
            outcome = super().play(*arguments, **options)
        if self.isolated and _breaks(outcome, DEATH, HANG):
            self.stays_isolated = True
        return outcome

    def hypothesis(
        self,
        features: tuple[str, ...],
        examples: int,
        seed: int,
        known: list[Cause],
        database: Path | None = None,
    ) -> Finding | None:
        from pagedcheck.properties.machine import find_violation

        found = find_violation(self.backend, self.checks, features, examples, seed, known, database)
        return found and (self.shrink(found.scenario, found.violation.symptom) or found)


def _breaks(outcome: Outcome | Unsupported, *invariants: str) -> bool:
    if isinstance(outcome, Unsupported):
        return False
    return any(violation.invariant in invariants for violation in outcome.violations)
