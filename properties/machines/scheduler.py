"""A Hypothesis state machine whose rules are the events of the scenario grammar."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.database import DirectoryBasedExampleDatabase
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from pagedcheck.properties.generate.configs import draw_config
from pagedcheck.properties.generate.histories import History
from pagedcheck.properties.generate.swarm import draw_features
from pagedcheck.properties.machines.strategies import HypothesisChoices, seed_alone
from pagedcheck.properties.search.batch import Batch
from pagedcheck.simulator.world import World
from pagedcheck.spec.choices import Choices
from pagedcheck.spec.errors import CouldNotCheck, Unsupported
from pagedcheck.spec.finding import Cause, Finding
from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.protocols.backend import Backend
from pagedcheck.spec.scenario import Event, Scenario


class Violated(Exception):
    def __init__(self, finding: Finding) -> None:
        super().__init__(f"{finding.violation.invariant}: {finding.violation.message}")
        self.finding = finding


class SchedulerMachine(RuleBasedStateMachine):
    def __init__(
        self,
        backend: Backend,
        observers: Sequence[type[Observer]],
        features: Sequence[str],
        known: Sequence[Cause],
        reached: Batch,
    ) -> None:
        super().__init__()
        self.reached = reached
        self.backend, self.observers, self.known = backend, observers, known
        self.allowed = [name for name in features if name not in backend.lacks]
        self.world: World | None = None
        self.events: list[Event] = []

    @initialize(data=st.data())
    def configure(self, data: Any) -> None:
        choose = HypothesisChoices(data.draw)
        features = draw_features(choose, self.allowed)
        self.history = History(draw_config(choose, features), features)
        usual = self.history.arrive, self.history.tick
        kinds = [self.history.abort, *self.history.draw_kinds(choose)]
        self.other_kinds = [kind for kind in dict.fromkeys(kinds) if kind not in usual]
        with self._unless_refused():
            self.world = World(self.history.config, self.backend, self.observers)
        # Hypothesis likes short programs, and one without these would run nothing.
        self._apply(data, self.history.arrive)
        self._apply(data, self.history.tick)

    @contextmanager
    def _unless_refused(self) -> Iterator[None]:
        """An example that the target refuses does not count as one."""
        try:
            yield
        except Unsupported:
            if self.world is not None:
                self.world.close()
            self.world = None
            hypothesis.reject()

    def _apply(self, data: Any, draw_event: Callable[[Choices], Event]) -> None:
        event = draw_event(HypothesisChoices(data.draw))
        if self.world is not None and not self.world.is_over:
            self.events.append(event)
            with self._unless_refused(), self.world.guarded():
                self.world.apply(event)

    @rule(data=st.data())
    def arrive(self, data: Any) -> None:
        self._apply(data, self.history.arrive)

    @rule(data=st.data())
    def tick(self, data: Any) -> None:
        self._apply(data, self.history.tick)

    @rule(data=st.data())
    def other(self, data: Any) -> None:
        """An abort, a landing, or an event of one of the features."""
        self._apply(data, lambda choose: choose.pick(self.other_kinds)(choose))

    def teardown(self) -> None:
        if (world := self.world) is None:
            return
        if not world.is_over:
            with self._unless_refused(), world.guarded():
                world.drain()
        world.close()
        scenario = Scenario(self.history.config, tuple(self.events))
        self.reached.record(self.reached.episodes, scenario, outcome := world.outcome())
        for violation in outcome.violations:
            finding = Finding(scenario, violation)
            if not any(cause.explains(finding.cause) for cause in self.known):
                raise Violated(finding)


def find_violation(
    backend: Backend,
    observers: Sequence[type[Observer]],
    features: Sequence[str],
    examples: int,
    seed: int,
    known: Sequence[Cause] = (),
    database: Path | None = None,
    reached: Batch | None = None,
) -> Finding | None:
    """The first violation that no known cause explains. It is not shrunk: ours knows the domain.

    A `database` folder keeps the example that failed, and the next run tries that first.
    """
    settings = hypothesis.settings(
        max_examples=examples,
        stateful_step_count=40,
        deadline=None,
        database=DirectoryBasedExampleDatabase(database) if database else None,
        derandomize=False,
        phases=[hypothesis.Phase.reuse, hypothesis.Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )

    @hypothesis.seed(seed)
    def machine() -> SchedulerMachine:
        return SchedulerMachine(backend, observers, features, known, reached or Batch())

    try:
        with seed_alone():
            run_state_machine_as_test(machine, settings=settings)  # type: ignore[arg-type]
    except Violated as violated:
        return violated.finding
    except hypothesis.errors.Unsatisfiable:
        raise CouldNotCheck("The target refused every example of the state machine.") from None
    return None
