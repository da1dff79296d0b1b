"""One tree of a gate, and the questions that the labelling asks of it."""

from collections.abc import Collection, Iterable
from concurrent.futures import Future

from pagedcheck.properties.gate.evidence import Failure, failure_in
from pagedcheck.properties.gate.tasks import failure_near
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.batch import Witness
from pagedcheck.properties.workers import Workers
from pagedcheck.simulator.world import Outcome
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.finding import Symptom, Violation
from pagedcheck.spec.scenario import Scenario

NEIGHBOURS_A_TASK = 50


class Side:
    def __init__(self, pool: Workers, unshared: Collection[str] = ()) -> None:
        """`unshared` names the functions that only one of the trees has."""
        self.pool, self.unshared = pool, unshared
        self._seen: dict[Scenario, set[str]] = {}
        self._asked: dict[Scenario, Future[Outcome | Unsupported]] = {}

    def remember(self, witnesses: Iterable[Witness]) -> None:
        """What a search of this tree has shown need not be played again."""
        for witness in witnesses:
            self._seen.setdefault(witness.scenario, set()).add(witness.cause.symptom[0])

    def ask_ahead(self, scenarios: Iterable[Scenario]) -> None:
        """So that they are played side by side."""
        for scenario in scenarios:
            if scenario not in self._seen and scenario not in self._asked:
                self._asked[scenario] = self.pool.submit(Runner.play, scenario)

    def outcome(self, scenario: Scenario) -> Outcome | Unsupported:
        if scenario not in self._asked:
            self._asked[scenario] = self.pool.submit(Runner.play, scenario)
        return self._asked[scenario].result()

    def violations(self, scenario: Scenario) -> list[Violation]:
        """Empty too if the tree can't run the scenario."""
        outcome = self.outcome(scenario)
        return [] if isinstance(outcome, Unsupported) else outcome.violations

    def breaks(self, scenario: Scenario, invariant: str) -> bool:
        if scenario in self._seen:
            return invariant in self._seen[scenario]
        return any(violation.invariant == invariant for violation in self.violations(scenario))

    def shows(self, scenario: Scenario, symptom: Symptom) -> Violation | None:
        """For shrinking, so it is quick to call a slow step a hang."""
        return self.pool.submit(Runner.violation, scenario, symptom, True).result()

    def recorded(self, scenario: Scenario) -> Outcome:
        """With an empty journal if the tree can't run it."""
        outcome = self.pool.submit(Runner.play, scenario, True).result()
        return Outcome([]) if isinstance(outcome, Unsupported) else outcome

    def failure(self, scenario: Scenario, symptom: Symptom) -> Failure | None:
        return failure_in(scenario, self.recorded(scenario), symptom, self.unshared)

    def failure_near(self, failure: Failure, numbers: range) -> Failure | None:
        """The first of these neighbours on which this tree fails in the same way."""
        parts = [
            numbers[i : i + NEIGHBOURS_A_TASK] for i in range(0, len(numbers), NEIGHBOURS_A_TASK)
        ]
        tasks: list[Future[Failure | None]] = []
        for position in range(len(parts)):
            for part in parts[len(tasks) : position + self.pool.jobs]:
                tasks.append(self.pool.submit(failure_near, failure, part, self.unshared))
            if found := tasks[position].result():
                return found
        return None
