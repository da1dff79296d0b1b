"""The work that is done next to the code under test: episodes, batches of them, and shrinking."""

import os
import signal
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, repeat
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from pagedcheck.adapters.drift.errors import is_the_adapters, moved
from pagedcheck.adapters.planner.pins import parse
from pagedcheck.adapters.trees.live_code import loaded_modules
from pagedcheck.adapters.trees.loader import load_backend
from pagedcheck.properties.conformance import Agreement, Difference, first_difference, model_of
from pagedcheck.properties.cures import Remedy, defect_behind
from pagedcheck.properties.exhaustive.explore import Exploration, Scope, explore
from pagedcheck.properties.gate.branch_watch import BranchWatch
from pagedcheck.properties.gate.branches import Branch
from pagedcheck.properties.gate.evidence import Failure, failure_in
from pagedcheck.properties.generate.neighbours import neighbours
from pagedcheck.properties.generate.pinning import ruled_out_by
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.isolation import DEATH, HANG, in_child
from pagedcheck.properties.machines.tasks import MachineResult, MachineTask
from pagedcheck.properties.own_invariants import load_invariant
from pagedcheck.properties.search.batch import Batch, Hints, Witness
from pagedcheck.properties.serve import episodes as served_episodes
from pagedcheck.properties.shrink.scenarios import shrink
from pagedcheck.properties.target import Target
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.simulator.decisions import DecisionLog
from pagedcheck.simulator.watchdog import BLOCKED_SECONDS, PATIENCE_SECONDS
from pagedcheck.simulator.world import Outcome, play
from pagedcheck.spec.errors import MOVED, CouldNotCheck, Unsupported
from pagedcheck.spec.features import OPTIONS, features_of
from pagedcheck.spec.finding import Finding, Symptom, Violation
from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.protocols.backend import Backend
from pagedcheck.spec.scenario import Scenario
from pagedcheck.spec.served import Served

if TYPE_CHECKING:
    from pagedcheck.adapters.backend import VllmBackend
    from pagedcheck.proofs.symbolic.theorem import Attempt, Theorem
    from pagedcheck.properties.kernel_runner import KernelRunner

SHRINK_TRIES = 800
MAX_REDRAWS = 3
"""A target that lacks one option of a feature should still get its share of that feature."""
NO_HINTS = Hints()
FIRST_EVENTS = 3
"""Enough to import what a configuration needs."""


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

    def _lost_for(self, scenario: Scenario) -> str | None:
        """Why it can't be judged, if it needs a name that the tree has lost."""
        features = features_of(scenario) if self._lost else ()
        return next((self._lost[name] for name in features if name in self._lost), None)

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
        """Around calls into the code under test. What the adapter has lost is `Unsupported`."""
        if reason := self._lost_for(scenario):
            raise Unsupported(reason)
        if self.disposable:
            size = len(scenario.events) * scenario.config.max_model_len
            # A busy machine can stall a sound episode for seconds. So the short alarm is only for
            # code that has lost a process already: the watchdog catches a loop by its CPU time.
            signal.alarm(2 if hasty and self.needs_isolation else BLOCKED_SECONDS + size // 1000)
        try:
            yield
        except Exception as error:
            if isinstance(error, Unsupported) or not is_the_adapters(error):
                raise
            raise Unsupported(moved(error)) from None
        finally:
            if self.disposable:
                signal.alarm(0)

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

    def files_loaded(self, plan: Plan) -> set[str]:
        """After an episode with each feature and option, since much is imported on first use."""
        for index, name in enumerate((*plan.features, *OPTIONS)):
            scenario = plan.episode(index, pairs=[(name, name)], pins=self.pins)
            if first_problem(scenario) is None:
                self.play(replace(scenario, events=scenario.events[:FIRST_EVENTS]), hasty=True)
        return set(loaded_modules())

    def branches_run(
        self, scenario: Scenario, watched: Collection[Branch]
    ) -> dict[int, set[Branch]]:
        """By the journal entry of the step that they ran in, or before."""
        ran: dict[int, set[Branch]] = defaultdict(set)
        take = self.branches.take

        class Notes(Observer):
            def on_step(self, step: object) -> None:
                ran[self._episode.moment] |= take()

            on_retire = on_step

        self.branches.watch(watched)
        self.backend.forget_configurations()
        self.observers.append(Notes)
        try:
            outcome = self.play(scenario, record=True)
        finally:
            self.observers.pop()
        ran[0 if isinstance(outcome, Unsupported) else len(outcome.journal)] |= take()
        return dict(ran)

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

    def failure_near(
        self, failure: Failure, numbers: range, unshared: Collection[str]
    ) -> Failure | None:
        """The first of these neighbours on which this target fails in the same way."""
        symptom = failure.finding.violation.symptom
        for scenario in neighbours(failure.finding.scenario, numbers):
            if self.violation(scenario, symptom):
                outcome = self.play(scenario, record=True)
                assert not isinstance(outcome, Unsupported)
                found = failure_in(scenario, outcome, symptom, unshared)
                if found is not None and found.is_like(failure):
                    return found
        return None

    def agreement(self, scenarios: Iterable[Scenario]) -> Mapping[str, Agreement]:
        """With the reference, for each kind of model. The target must log its decisions."""
        by_model: dict[str, Agreement] = defaultdict(Agreement)
        for scenario in scenarios:
            by_model[model_of(scenario.config)].record(scenario, self.play(scenario))
        return by_model

    def shrink_difference(self, scenario: Scenario) -> tuple[Scenario, Difference]:
        def difference(candidate: Scenario) -> Difference | None:
            theirs = self.play(candidate)
            is_sound = not isinstance(theirs, Unsupported) and not theirs.violations
            return first_difference(candidate, cast(Outcome, theirs)) if is_sound else None

        def still_differs(candidate: Scenario) -> bool:
            found = difference(candidate)
            return found is not None and first is not None and found.reason == first.reason

        first = difference(scenario)
        small = shrink(scenario, still_differs, SHRINK_TRIES // 2)
        if (found := difference(small)) is None:
            raise CouldNotCheck("A difference did not repeat. The scheduler is not deterministic.")
        return small, found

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

    def defect_behind(
        self, finding: Finding, remedies: Sequence[Remedy], any_symptom: bool
    ) -> str | None:
        return defect_behind(self, finding, remedies, any_symptom)

    def recognise(self, finding: Finding, remedies: Sequence[Remedy]) -> Finding:
        """For a shrunk finding."""
        defect = self.defect_behind(finding, remedies, any_symptom=True)
        return replace(finding, status="known", defect=defect) if defect else finding

    def shrink_and_recognise(self, witness: Witness, remedies: Sequence[Remedy]) -> Finding | None:
        finding = self.shrink(witness.scenario, witness.cause.symptom)
        return finding and self.recognise(finding, remedies)

    def play_served(self, scenarios: Sequence[Scenario], named: Sequence[Remedy]) -> Batch:
        return served_episodes.play_all(self, scenarios, named)

    def uncured(self, witnesses: Sequence[Witness], named: Sequence[Remedy]) -> list[Witness]:
        return served_episodes.uncured(self, witnesses, named)

    def identify_served(
        self, served: Served, witness: Witness, remedies: Sequence[Remedy]
    ) -> Finding | None:
        return served_episodes.identify(self, served, witness, remedies)

    def theorems(self) -> "list[tuple[Theorem, list[int]]]":
        """Each without its cases, which can't leave this process, and with their numbers."""
        from pagedcheck.properties.theorems import numbered

        return numbered(self.target)[0]

    def attempt(self, case: int) -> "Attempt":
        from pagedcheck.proofs.symbolic.theorem import attempt
        from pagedcheck.properties.theorems import numbered

        return attempt(numbered(self.target)[1][case])

    def exhaust(self, scope: Scope) -> Exploration:
        if reason := self._lost_for(Scenario(scope.config, scope.requests)):
            return Exploration(problem=reason)
        # A log of decisions would tell every history from every other.
        return explore(scope, self.backend, [c for c in self.observers if c is not DecisionLog])

    def run_machine(self, task: MachineTask) -> MachineResult:
        from pagedcheck.properties.machines.run import run

        return run(self, task)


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
