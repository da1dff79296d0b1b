"""The work that is done next to a tree's kernels: running cases, and shrinking them."""

import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from pagedcheck.kernels.differential import Judgement
from pagedcheck.kernels.examples import absence, draw
from pagedcheck.kernels.families import TESTS
from pagedcheck.kernels.loading import load_kernels
from pagedcheck.kernels.rig import Missing, find
from pagedcheck.properties.shrink.kernels import shrink_case
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.finding import KernelFinding, Symptom
from pagedcheck.spec.kernel_cases import AnyCase


class Absent(Unsupported):
    """The tree has no such kernel, as some releases don't."""


class KernelJob(Struct, frozen=True):
    test: str
    cases: tuple[AnyCase, ...] = ()
    draws: int = 0
    """How many more to draw from the test's strategy."""
    seed: int = 0


class KernelTally(Struct):
    """What a test came to."""

    cases: int = 0
    launched: Counter[str] = msgspec.field(default_factory=Counter)
    """For each kernel, the cases that ran it."""
    failing: dict[Symptom, list[KernelFinding]] = {}
    suspects: dict[Symptom, tuple[str, ...]] = {}
    absence: str | None = None
    problem: str | None = None
    """It should have run, and could not."""

    def add(self, other: "KernelTally") -> None:
        self.cases += other.cases
        self.launched += other.launched
        for symptom, findings in other.failing.items():
            self.failing.setdefault(symptom, []).extend(findings)
            self.suspects.setdefault(symptom, other.suspects[symptom])
        self.absence = self.absence or other.absence
        self.problem = self.problem or other.problem


class KernelRunner:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.disposable = self.isolated = False  # The server sets these.
        # CUDA does not survive a fork, so there each worker loads the tree for itself.
        if target.device == "cpu":
            self.where()
            with suppress(Exception):  # The slowest import, which most tests need and will report.
                find("worker.gpu.block_table:BlockTables")

    def where(self) -> str:
        """Loads the tree, the first time."""
        assert self.target.tree is not None
        return load_kernels(self.target.tree, self.target.device)

    def play(self, test: str, case: AnyCase) -> Judgement | Unsupported:
        self.where()
        from pagedcheck.kernels.judge import judge

        try:
            if reason := absence(TESTS[test]):
                return Absent(reason)
            return judge(TESTS[test], case, self.target.device)
        except (Missing, Unsupported) as refusal:
            return Unsupported(str(refusal))
        except Exception as error:
            return Unsupported(_describe(error))

    def search(self, job: KernelJob) -> KernelTally:
        tally, strategy = KernelTally(), TESTS[job.test].cases
        drawn = []
        if job.draws and not isinstance(strategy, tuple):
            drawn = draw(strategy, job.draws, f"{job.test} {job.seed}")
        for case in (*drawn, *job.cases):
            outcome = self.play(job.test, case)
            if isinstance(outcome, Absent):
                return KernelTally(absence=str(outcome))
            if isinstance(outcome, Unsupported):
                tally.problem = str(outcome)
                break
            tally.cases += 1
            tally.launched.update(outcome.launched)
            if (violation := outcome.violation) is not None:
                finding = KernelFinding(job.test, case, violation)
                tally.failing.setdefault(violation.symptom, []).append(finding)
                tally.suspects.setdefault(violation.symptom, outcome.suspects)
        return tally

    def finding(self, test: str, case: AnyCase) -> KernelFinding | None:
        """None too if the case can't run here."""
        outcome = self.play(test, case)
        if isinstance(outcome, Unsupported) or outcome.violation is None:
            return None
        return KernelFinding(test, case, outcome.violation)

    def shrink(self, finding: KernelFinding) -> KernelFinding:
        def still_fails(case: AnyCase) -> bool:
            nonlocal finding
            found = self.finding(finding.test, case)
            if found is None or found.violation.symptom != finding.violation.symptom:
                return False
            finding = found
            return True

        # Fewer samples would only be weaker evidence.
        if finding.violation.invariant != "kernel.keeps-distribution":
            shrink_case(finding.case, still_fails)
        return finding


def _describe(error: BaseException) -> str:
    """By its first cause: the interpreter wraps whatever a kernel raises."""
    while error.__cause__ is not None:
        error = error.__cause__
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"{type(error).__name__}: {str(error)[:200]} (in {Path(frame.filename).name}, {frame.name})"
    )
