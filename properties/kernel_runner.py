"""The work that is done next to a tree's kernels: running cases, shrinking them, and proofs."""

import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from pagedcheck.adapters.trees.loader import backend_of_imported_tree, cannot_follow, importing
from pagedcheck.kernels.differential import Judgement
from pagedcheck.kernels.examples import absence, draw
from pagedcheck.kernels.families import TESTS
from pagedcheck.kernels.ir.signature import Compiled, Signature
from pagedcheck.kernels.loading import load_kernels, on_device
from pagedcheck.kernels.rig import Missing, find
from pagedcheck.properties.engine_checks.cases import RunnerCase
from pagedcheck.properties.engine_checks.warm_up import check_warm_up
from pagedcheck.properties.engine_checks.workers import compare
from pagedcheck.properties.shrink.kernels import shrink_case
from pagedcheck.properties.target import Target
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.errors import MOVED, CouldNotCheck, Unsupported
from pagedcheck.spec.finding import KernelFinding, Symptom
from pagedcheck.spec.kernel_cases import AnyCase

if TYPE_CHECKING:
    from pagedcheck.adapters.backend import VllmBackend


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
    interpreted: dict[str, str] = {}
    failing: dict[Symptom, list[KernelFinding]] = {}
    suspects: dict[Symptom, tuple[str, ...]] = {}
    absence: str | None = None
    problem: str | None = None
    """It should have run, and could not."""

    def add(self, other: "KernelTally") -> None:
        self.cases += other.cases
        self.launched += other.launched
        self.interpreted |= other.interpreted
        for symptom, findings in other.failing.items():
            self.failing.setdefault(symptom, []).extend(findings)
            self.suspects.setdefault(symptom, other.suspects[symptom])
        self.absence = self.absence or other.absence
        self.problem = self.problem or other.problem


class KernelRunner:
    def __init__(self, target: Target, backend: "VllmBackend | None" = None) -> None:
        """With a `backend`, the tree is imported already."""
        self.target, self.backend = target, backend
        self.disposable = self.isolated = False  # The server sets these.
        self.kernels = self  # The server finds its methods under this name, as on a `Runner`.
        self._is_imported = backend is not None
        # CUDA does not survive a fork, so there each worker loads the tree for itself.
        if target.device == "cpu" and backend is None:
            self.where()
            with suppress(Exception):  # The slowest import, which most tests need and will report.
                find("worker.gpu.block_table:BlockTables")

    def where(self) -> str:
        """Loads the tree, the first time."""
        assert self.target.tree is not None
        if self._is_imported:
            return load_kernels(self.target.device)
        with importing(self.target.tree, self.target.device):
            self._is_imported = True
            return load_kernels(self.target.device)

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        self.where()
        if self.backend is not None:
            self.backend.switch_device_off()
        with on_device(self.target.device):
            yield

    def play(self, test: str, case: AnyCase) -> Judgement | Unsupported:
        self.where()
        from pagedcheck.kernels.judge import judge

        try:
            with self._on_device():
                if reason := absence(TESTS[test], self.target.device):
                    return Unsupported(reason)
                return judge(TESTS[test], case, self.target.device)
        except (Missing, Unsupported) as refusal:
            return Unsupported(str(refusal))
        except Exception as error:
            return Unsupported(_describe(error))

    def search(self, job: KernelJob) -> KernelTally:
        tally, strategy = KernelTally(), TESTS[job.test].cases
        with self._on_device(), suppress(Exception):  # The first case says what else is wrong.
            if reason := absence(TESTS[job.test], self.target.device):
                return KernelTally(absence=reason)
        drawn = []
        if job.draws and not isinstance(strategy, tuple):
            # Drawing takes longer than running, so the tests of one strategy share their cases.
            first = next(test.name for test in TESTS.values() if test.cases is strategy)
            drawn = draw(strategy, job.draws, f"{first} {job.seed}")
        for case in (*drawn, *job.cases):
            outcome = self.play(job.test, case)
            if isinstance(outcome, Unsupported):
                tally.problem = str(outcome)
                break
            tally.cases += 1
            tally.launched.update(outcome.launched)
            tally.interpreted |= outcome.interpreted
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

    def signatures(self, proofs_only: bool) -> list[Signature]:
        """Of the suite's launches."""
        with self._on_device():
            from pagedcheck.kernels.ir.examples import record

            return record(proofs_only)

    def compile(self, signatures: Sequence[Signature]) -> list[Compiled]:
        self.where()
        from pagedcheck.kernels.ir.compiler import compile_all

        return compile_all(signatures)

    def theorems(self, name: str, kernels: Sequence[Compiled]) -> list[Checked]:
        """Those of one contract."""
        from pagedcheck.proofs.kernels import CONTRACTS, theorems_of

        return theorems_of(next(each for each in CONTRACTS if each.name == name), kernels)

    def check_engine(self, cases: Sequence[RunnerCase]) -> list[Checked]:
        """The real runner against the simulated worker, and then its warm-up."""
        self.where()
        try:
            backend = self.backend = self.backend or backend_of_imported_tree(self.target.device)
            if (reason := backend.lacks.get("runner")) is not None:
                names = [f"runner slots: {case.name}" for case in cases] + ["warm-up"]
                fields = {"absent": not reason.startswith(MOVED)}
                return [Checked(name, "not-checked", reason, fields) for name in names]
            from pagedcheck.adapters.engine.start import without_warm_up_guard

            checks = [compare(case, backend) for case in cases]
            return checks + check_warm_up(backend, without_warm_up_guard())
        except (CouldNotCheck, Unsupported) as error:
            return [Checked("runner slots", "not-checked", str(error))]
        except Exception as error:
            return [Checked("runner slots", "not-checked", str(cannot_follow(error)))]


def _describe(error: BaseException) -> str:
    """By its first cause: the interpreter wraps whatever a kernel raises."""
    while error.__cause__ is not None:
        error = error.__cause__
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"{type(error).__name__}: {str(error)[:200]} (in {Path(frame.filename).name}, {frame.name})"
    )
