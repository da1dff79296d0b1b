"""What a check is: an object with hooks, one for each node of an episode."""

from collections.abc import Callable, Sequence

from pagedcheck.simulator.ledger import Launch, Ledger, Tenant
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Engine, Output
from pagedcheck.spec.protocols.transfers import ConnectorCall


class Check:
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        self.ledger = ledger
        self.layout = ledger.layout
        self.observer = ledger.observer
        self.engine = engine

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        return True

    def on_connector_call(self, tenant: Tenant, call: ConnectorCall) -> None:
        """The scheduler and its connector have spoken of this request."""

    def on_preempt(self, tenant: Tenant) -> None:
        """The step just scheduled preempts this request. Its tables are still on our books."""

    def on_launch(self, launch: Launch) -> None:
        """A step was scheduled, and is on our books."""

    def on_output(self, tenant: Tenant, output: Output) -> None:
        """A request emitted tokens or ended. `tenant.emitted` does not count them yet."""

    def on_retire(self, launch: Launch) -> None:
        """The scheduler has processed a step's result."""

    def on_linger(self, tenant: Tenant) -> None:
        """Something about this request ended, but a transfer still needs its blocks."""

    def on_release(self, tenant: Tenant) -> None:
        """The request is about to lose its tables."""

    def on_reset(self) -> None:
        """The prefix cache was emptied."""

    def on_media_reset(self) -> None:
        """The encoder cache was emptied."""

    def on_idle(self) -> None:
        """Every request and transfer has ended."""


class Checks:
    """For each hook, the checks that have it. Most checks have few, and a step is cheap."""

    def __init__(self, types: Sequence[type[Check]], ledger: Ledger, engine: Engine) -> None:
        checks = [kind(ledger, engine) for kind in types if kind.applies_to(ledger.layout)]

        def having(hook: str) -> list[Callable[..., None]]:
            default = getattr(Check, hook)
            return [getattr(c, hook) for c in checks if getattr(type(c), hook) is not default]

        self.on_connector_call = having("on_connector_call")
        self.on_preempt = having("on_preempt")
        self.on_launch = having("on_launch")
        self.on_output = having("on_output")
        self.on_retire = having("on_retire")
        self.on_linger = having("on_linger")
        self.on_release = having("on_release")
        self.on_reset = having("on_reset")
        self.on_media_reset = having("on_media_reset")
        self.on_idle = having("on_idle")
