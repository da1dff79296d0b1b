"""Users' own invariants."""

from typing import ClassVar, NoReturn

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Launch, Ledger, Tenant
from pagedcheck.simulator.observer import Observer
from pagedcheck.spec.config import Config, NodeConfig
from pagedcheck.spec.protocols.engine import Engine, Output, Step


class Invariant:
    """Subclass this, set `name` and override any hook. Each node of an episode gets its own."""

    name: ClassVar[str]
    """`family.claim`, as the reports will show it."""
    config: Config
    node: NodeConfig
    _observer: Observer

    def on_step(self, step: Step) -> None:
        """The scheduler has scheduled a step."""

    def on_output(self, output: Output) -> None:
        """A request has emitted tokens, or ended."""

    def on_idle(self) -> None:
        """Every request and transfer has ended."""

    def fail(self, message: str) -> NoReturn:
        """Report a violation, and end the episode."""
        self._observer.fail(self.name, "", message)


def as_check(invariant_type: type[Invariant]) -> type[Check]:
    class Custom(Check):
        def __init__(self, ledger: Ledger, engine: Engine) -> None:
            super().__init__(ledger, engine)
            self.invariant = invariant = invariant_type()
            invariant.config, invariant.node = self.layout.config, self.layout.node
            invariant._observer = self.observer

        def on_launch(self, launch: Launch) -> None:
            self.invariant.on_step(launch.step)

        def on_output(self, tenant: Tenant, output: Output) -> None:
            self.invariant.on_output(output)

        def on_idle(self) -> None:
            self.invariant.on_idle()

    return Custom
