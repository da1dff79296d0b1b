"""What head can't run and base can. A change must not pass by refusing what it would break."""

from pagedcheck.properties.gate.side import Side
from pagedcheck.properties.search.batch import Batch
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.spec.errors import ASSERTS, Unsupported
from pagedcheck.spec.scenario import Scenario

TRIED_ON_BASE = 4
"""For each of head's reasons, with each connector."""


class Refusals:
    def __init__(self) -> None:
        self._refused: dict[tuple[str, str], list[Scenario]] = {}
        self.only_by_head: list[str] = []
        self._connectors_run: set[str] = set()
        self._connectors_lost: dict[str, str] = {}

    def add(self, batch: Batch) -> None:
        ran = (batch.scenarios[run.episode] for run in batch.runs)
        self._connectors_run.update(map(_connector_of, ran))
        # A new option may refuse whatever it likes: base would run the scenario without it.
        for reason, scenario in batch.refused.items():
            if not scenario.config.settings:
                self._refused.setdefault((reason, _connector_of(scenario)), []).append(scenario)

    def try_on(self, base: Side) -> list[str]:
        """Head's reasons for refusing what base runs."""
        tries = [(why, s) for (why, _), each in self._refused.items() for s in each[:TRIED_ON_BASE]]
        base.ask_ahead(scenario for _, scenario in tries)
        runs = [(why, s) for why, s in tries if not isinstance(base.outcome(s), Unsupported)]
        self.only_by_head = sorted({why for why, _ in runs})
        for why, scenario in runs:
            if (connector := _connector_of(scenario)) not in self._connectors_run:
                self._connectors_lost.setdefault(connector, why)
        return self.only_by_head

    def shortfall(self, head: Coverage, base: Coverage) -> str | None:
        """Why this is not a pass, even if nothing is new."""
        if head.moved:
            return head.shortfall
        if base.moved:
            return f"On base: {base.shortfall}"
        lacking, never_drawn = head.lacking, head.lacks.keys() & set(base.features)
        if lost := [name for name in lacking if name in base.checked or name in never_drawn]:
            return f"Base runs {', '.join(lost)}, and head refuses: {lacking[lost[0]]}."
        for connector, why in self._connectors_lost.items():
            return f"Base runs {connector}, and head never does: {why}."
        # A change may forbid a configuration on purpose, but it would not do so by an assertion.
        if broken := [reason for reason in self.only_by_head if reason.startswith(ASSERTS)]:
            return f"Head does not start with a configuration that base runs: {broken[0]}."
        return head.shortfall


def _connector_of(scenario: Scenario) -> str:
    """A feature stands for several connectors, and is exercised while any one of them runs."""
    if (connector := scenario.config.connector) is None:
        return "episodes with no connector"
    return connector.kind + " with its own workers" * connector.real_workers
