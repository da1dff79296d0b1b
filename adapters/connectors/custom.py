"""A user's connector beside our model of a worker half, which its translator may instruct."""

from collections.abc import Sequence
from typing import Any

from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.adapters.connectors.given import GivenConnector
from pagedcheck.adapters.trees.plugins import resolve
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.transfers import (
    Claimed,
    ConnectorCall,
    Fetch,
    HandedOver,
    Send,
    Store,
    Transfer,
)

NEEDED_BY = ("connector",)


class _Custom(Translator):
    given: GivenConnector
    user_translator: Any = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.translator = self.user_translator(self.connector) if self.user_translator else None
        self.claims: dict[str, Claimed] = {}
        self.implied: list[Send | Fetch] = []

    @classmethod
    def options(cls, layout: Layout) -> dict[str, Any]:
        cls.given.require_support(layout)
        ours = "kv_role", "kv_load_failure_policy", "engine_id"  # The layout has these.
        return {key: value for key, value in cls.given.fields.items() if key not in ours}

    def note(self, call: ConnectorCall) -> None:
        """Without a translator, trust the worker half to do what the scheduler half promised."""
        super().note(call)
        if isinstance(call, Claimed):
            self.claims[call.request] = call
        elif isinstance(call, HandedOver):
            if call.kept:
                self.implied.append(Send(call.request, call.tables))
        elif call.external and self.translator is None:
            claim = self.claims[call.request]
            end, is_sync = claim.local + call.external, not claim.is_async
            self.implied.append(Fetch(call.request, call.tables, claim.local, end, is_sync))

    def transfers(self, metadata: Any) -> Sequence[Transfer]:
        implied, self.implied = self.implied, []
        translated = list(self.translator.transfers(metadata)) if self.translator else []
        # A kept request with no store of its own is still owed a report.
        storing = {t.request for t in translated if isinstance(t, Store) and t.job is None}
        return [t for t in implied if t.request not in storing] + translated

    def worker_metadata(self, jobs: list[int]) -> Any:
        report = getattr(self.translator, "worker_metadata", None)
        return report(jobs) if report else None


def custom_translator(connector: GivenConnector, translator: str | None) -> type[Translator]:
    class UserConnector(_Custom):
        given, name = connector, connector.name
        module = connector.fields.get("kv_connector_module_path")
        user_translator = resolve(translator) if translator else None

    return UserConnector
