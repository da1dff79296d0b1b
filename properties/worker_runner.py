"""A `Runner` as a worker process needs it."""

from pathlib import Path
from typing import Any

from pagedcheck.properties.runner import DEATH, HANG, Runner
from pagedcheck.simulator.world import Outcome
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.finding import Cause, Finding, Violation

_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")


class WorkerRunner(Runner):
    stays_isolated = False
    """The code under test has been seen to end or block its process, and will do so again."""

    def play(self, *arguments: Any, **options: Any) -> Outcome | Unsupported:
        outcome = super().play(*arguments, **options)
        if any(v.invariant == DEATH and v.signature.endswith(_FROM_OUTSIDE) for v in _of(outcome)):
            # The OOM killer or an operator will not strike the same episode again.
            outcome = super().play(*arguments, **options)
        if self.isolated and any(v.invariant in (DEATH, HANG) for v in _of(outcome)):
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


def _of(outcome: Outcome | Unsupported) -> list[Violation]:
    return [] if isinstance(outcome, Unsupported) else outcome.violations
