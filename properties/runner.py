"""Plays and shrinks episodes, next to the code under test. Every task of a pool gets a runner."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, repeat
from typing import TYPE_CHECKING, cast

from pagedcheck.adapters.drift.errors import is_the_adapters, moved
from pagedcheck.adapters.planner.pins import parse
from pagedcheck.adapters.trees.loader import load_backend
from pagedcheck.properties.branches.watch import BranchWatch
from pagedcheck.properties.generate.pinning import ruled_out_by
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.isolation import DEATH, HANG, end_if_gpu_faulted, in_child
from pagedcheck.properties.own_invariants import load_invariant
from pagedcheck.properties.search.batch import Batch, Hints
from pagedcheck.properties.shrink.scenarios import shrink
from pagedcheck.properties.target import Target
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.simulator.decisions import DecisionLog
from pagedcheck.simulator.watchdog import BLOCKED_SECONDS, PATIENCE_SECONDS
from pagedcheck.simulator.world import Outcome, play
from pagedcheck.spec.errors import MOVED, Unsupported
from pagedcheck.spec.features import features_of
from pagedcheck.spec.finding import Finding, Symptom, Violation
from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.protocols.backend import Backend
from pagedcheck.spec.scenario import Scenario

if TYPE_CHECKING:
    from pagedcheck.adapters.backend import VllmBackend
    from pagedcheck.properties.kernel_runner import KernelRunner

SHRINK_TRIES = 800
MAX_REDRAWS = 3
"""A target that lacks one option of a feature should still get its share of that feature."""
NO_HINTS = Hints()


class Runner:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.backend = _load(target)
        self.pins = parse(target.plugins.settings) if target.plugins.settings else None
        self._lost = {f: why for f, why in self.backend.lacks.items() if why.startswith(MOVED)}
        self.invariants = [load_invariant(name) for name in target.plugins.invariants]
        self.observers: list[type[Observer]] = [*self.invariants]
        if target.logs_decisions:
            self.observers.append(DecisionLog)
        self.branches = BranchWatch()
        self.disposable = False
        """Set in a worker process, which may be killed."""
        self.isolated = False
        """Set for a task whose last worker died: each episode then gets a process."""
        self._is_lethal = False
        """The code under test has been seen to end or block its process, and will do so again."""
        self._has_hung = False
        """So may any candidate, also in the shrinking of another symptom."""

    @cached_property
    def kernels(self) -> "KernelRunner":
        """The same process runs the tree's kernel tests."""
        from pagedcheck.properties.kernel_runner import KernelRunner

        return KernelRunner(self.target, cast("VllmBackend", self.backend))

    def lacks(self) -> Mapping[str, str]:
        return {**(ruled_out_by(self.pins) if self.pins else {}), **self.backend.lacks}

    def own_invariants(self) -> list[str]:
        return [each.name for each in self.invariants]

    def play(
        self, scenario: Scenario, record: bool = False, hasty: bool = False
    ) -> Outcome | Unsupported:
        """`hasty` calls a slow step a hang much sooner, for use in shrinking."""
        if not self.needs_isolation:
            return self._play(scenario, record, hasty)
        reply = in_child(lambda: (self._play(scenario, record, hasty), self.branches.hits))
        if isinstance(reply, Violation):
            self._is_lethal = True
            return Outcome([reply])
        self.branches.hits |= reply[1]
        return reply[0]

    @property
    def needs_isolation(self) -> bool:
        return self.isolated or self._is_lethal

    def _play(self, scenario: Scenario, record: bool, hasty: bool) -> Outcome | Unsupported:
        patience = PATIENCE_SECONDS / 30 if hasty else PATIENCE_SECONDS
        try:
            with self.guard(scenario, hasty):
                return play(scenario, self.backend, self.observers, record, patience)
        except Unsupported as refusal:
            return Unsupported(str(refusal))

    @contextmanager
    def guard(self, scenario: Scenario, hasty: bool = False) -> Iterator[None]:
        """Around one episode's calls into the code under test, which may block for ever."""
        if self.disposable:
            size = len(scenario.events) * scenario.config.max_model_len
            # A busy machine can stall a sound episode for seconds. So the short alarm is only for
            # code that has lost a process already: the watchdog catches a loop by its CPU time.
            signal.alarm(2 if hasty and self.needs_isolation else BLOCKED_SECONDS + size // 1000)
        try:
            with self.reporting_drift(scenario):
                yield
        finally:
            if self.target.device == "cuda":
                end_if_gpu_faulted()
            if self.disposable:
                signal.alarm(0)

    @contextmanager
    def reporting_drift(self, scenario: Scenario) -> Iterator[None]:
        """Raises `Unsupported` if the adapter needs a name that the tree has lost."""
        for name in features_of(scenario) if self._lost else ():
            if name in self._lost:
                raise Unsupported(self._lost[name])
        try:
            yield
        except Exception as error:
            if isinstance(error, Unsupported) or not is_the_adapters(error):
                raise
            raise Unsupported(moved(error)) from None

    def search(self, plan: Plan, episodes: range, hints: Hints = NO_HINTS) -> Batch:
        batch = Batch()
        self.branches.watch(hints.watch)
        if hints.watch:  # What a batch reaches must not depend on which worker has it.
            self.backend.forget_configurations()
        parents, wanted = chain(hints.parents, repeat(None)), chain(hints.pairs, repeat(()))
        for index, parent, pairs in zip(episodes, parents, wanted, strict=False):
            for redraws in range(MAX_REDRAWS + 1):
                scenario = plan.episode(index, parent, redraws, pairs, self.pins)
                problem = self.pins and first_problem(scenario)
                outcome = Unsupported(f"with --set, {problem}") if problem else self.play(scenario)
                if self.branches.catch_up():
                    outcome = self.play(scenario)
                reached = self.branches.take()
                if not isinstance(outcome, Unsupported) or redraws == MAX_REDRAWS:
                    break
                batch.record_refusal(scenario, outcome)
            for branch in reached:
                batch.reached.setdefault(branch, []).append(index)
            batch.record(index, scenario, outcome)
            if count_hangs(batch):
                break  # Each hang costs seconds.
        return batch

    def unknown_options(self) -> Mapping[str, tuple[str, ...]]:
        return self.backend.unknown_options()

    def violation(
        self, scenario: Scenario, symptom: Symptom, hasty: bool = False
    ) -> Violation | None:
        found = self.violations(scenario, hasty and (symptom[0] == HANG or self._has_hung))
        self._has_hung |= any(violation.invariant == HANG for violation in found)
        return next((violation for violation in found if violation.symptom == symptom), None)

    def violations(self, scenario: Scenario, hasty: bool = False) -> list[Violation]:
        """Empty too if the target can't run the scenario."""
        outcome = self.play(scenario, hasty=hasty)
        return [] if isinstance(outcome, Unsupported) else outcome.violations

    def shrink(
        self, scenario: Scenario, symptom: Symptom, tries: int = SHRINK_TRIES
    ) -> Finding | None:
        """None if the violation does not repeat."""
        small = shrink(
            scenario,
            lambda candidate: self.violation(candidate, symptom, hasty=True) is not None,
            tries_for(symptom, tries),
        )
        for candidate in (small, scenario):
            if (violation := self.violation(candidate, symptom)) is not None:
                return Finding(candidate, violation)
        return None


def count_hangs(batch: Batch) -> int:
    return sum(witness.cause.symptom[0] == HANG for witness in batch.witnesses)


def tries_for(symptom: Symptom, tries: int = SHRINK_TRIES) -> int:
    """A try that hangs or dies costs as much as dozens that don't."""
    return min(tries, 120) if symptom[0] in (HANG, DEATH) else tries


def _load(target: Target) -> Backend:
    backend: Backend
    if target.tree is not None:
        backend = real = load_backend(target.tree, target.device)
    elif target.mutant is not None:
        from pagedcheck.reference.mutants import MUTANTS

        backend = MUTANTS[target.mutant].backend
    else:
        backend = ReferenceBackend()
    if target.plugin_tree is not None:
        # First, or an editable install would serve both sides of a gate.
        os.chdir(root := target.plugin_tree.root)
        sys.path[:0] = [str(root), str(root / "src")]
    if target.plugins.names:
        # Only now, and last: a user's folder must not shadow anything that vLLM imports.
        sys.path += [str(target.tree.root), os.getcwd()] if target.tree else [os.getcwd()]
        sys.dont_write_bytecode = True
    if target.tree is not None:
        real.use(target.plugins, target.is_base)
    return backend
