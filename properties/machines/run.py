"""One run of a machine under Hypothesis. This happens next to the code under test."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import hypothesis
from hypothesis.database import DirectoryBasedExampleDatabase
from hypothesis.stateful import run_state_machine_as_test

from pagedcheck.kernels.seeding import seed_alone
from pagedcheck.properties.isolation import DEATH, HANG, did_not_repeat
from pagedcheck.properties.machines.episode import Violated
from pagedcheck.properties.machines.rules import MACHINES, Trial
from pagedcheck.properties.machines.tasks import MachineResult, MachineTask
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.batch import Batch
from pagedcheck.spec.finding import Finding

STEPS = 30
SHRINK_TRIES = 150
"""Hypothesis would go on by the clock, and so not repeat itself."""
MOST_FINDINGS = 3


class _ShrunkEnough(BaseException):
    """Not an `Exception`, so that Hypothesis does not take it for another failure."""


def run_machine(runner: Runner, task: MachineTask) -> MachineResult:
    """After a finding it goes on with the examples that are left, and that cause excused."""
    result, known = MachineResult(Batch()), list(task.known)
    for attempt in range(MOST_FINDINGS):
        left = task.examples - result.batch.episodes
        database = task.database and task.database / str(attempt)
        trial = Trial(runner, task.features, task.unreached, known, result.batch)
        if left <= 0 or (found := _find(task, trial, left, attempt, database)) is None:
            break
        # Hypothesis shrinks its choices. Which features a fault needs takes our own moves too.
        small = runner.shrink(found.scenario, found.violation.symptom)
        if small is None:
            result.problem = did_not_repeat("An example", found.violation.invariant)
            break
        result.findings.append(small)
        known += [small.cause, found.cause]
        if task.fail_fast and not any(cause.explains(small.cause) for cause in task.known):
            break
    return result


def _find(
    task: MachineTask, trial: Trial, examples: int, attempt: int, database: Path | None
) -> Finding | None:
    failures: list[Finding] = []
    tries = 0

    @hypothesis.seed(f"{task.seed} {attempt}")
    def machine() -> Any:
        nonlocal tries
        if not failures:
            return MACHINES[task.machine](replace(trial, on_failure=failures.append))
        # A try that hangs or dies costs as much as dozens that don't.
        tries += 30 if failures[0].violation.invariant in (HANG, DEATH) else 1
        if tries > SHRINK_TRIES:
            raise _ShrunkEnough
        return MACHINES[task.machine](replace(trial, batch=Batch(), on_failure=failures.append))

    settings = hypothesis.settings(
        max_examples=examples,
        stateful_step_count=STEPS,
        deadline=None,
        database=DirectoryBasedExampleDatabase(database) if database else None,
        derandomize=False,
        phases=[each for each in hypothesis.Phase if each.name not in ("explicit", "explain")],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    try:
        with seed_alone():
            run_state_machine_as_test(machine, settings=settings)  # type: ignore[arg-type]
    except (Violated, _ShrunkEnough, hypothesis.errors.Flaky):
        if not failures:
            raise
    except hypothesis.errors.Unsatisfiable:
        pass  # The batch has each refusal.
    return min(failures[::-1], key=lambda each: len(each.scenario.events), default=None)
