"""A user's connector, which takes the simulated one's place."""

import json
from collections.abc import Sequence
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, SupportsHMA

from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.adapters.trees.plugins import resolve
from pagedcheck.spec.errors import Unsupported, UsageError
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
    extra_options: dict[str, Any] = {}
    user_translator: Any = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.translator = self.user_translator(self.connector) if self.user_translator else None
        self.claims: dict[str, Claimed] = {}
        self.implied: list[Send | Fetch] = []

    @classmethod
    def options(cls, layout: Layout) -> dict[str, Any]:
        if layout.config.is_hybrid and not issubclass(cls.connector_class(), SupportsHMA):
            raise Unsupported(f"{cls.name} does not support hybrid models")
        return cls.extra_options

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


def custom_translator(connector: str, translator: str | None) -> type[Translator]:
    """`connector` is a class, a registered name, or the JSON of `--kv-transfer-config`."""
    options: dict[str, Any] = {"kv_connector": connector}
    if connector.lstrip().startswith("{"):
        try:
            options = json.loads(connector)
        except ValueError as error:
            raise UsageError(f"--connector is not valid JSON: {error}.") from error
    elif "." in connector:
        found = resolve(connector)
        if not (isinstance(found, type) and issubclass(found, KVConnectorBase_V1)):
            raise UsageError(f"{connector!r} is not a subclass of KVConnectorBase_V1.")
        options = {"kv_connector": found.__name__, "kv_connector_module_path": found.__module__}
    if "kv_connector" not in options:
        raise UsageError('The JSON of --connector needs a "kv_connector" key.')
    # The search varies the role and the failure policy.
    varied = "kv_role", "kv_load_failure_policy", "engine_id"
    ours = "kv_connector", "kv_connector_module_path", *varied

    class UserConnector(_Custom):
        name = options["kv_connector"]
        module = options.get("kv_connector_module_path")
        extra_options = {key: value for key, value in options.items() if key not in ours}
        user_translator = resolve(translator) if translator else None

    try:
        UserConnector.connector_class()
    except (Unsupported, ImportError, AttributeError) as error:
        raise UsageError(f"Could not load the connector {UserConnector.name!r}: {error}") from error
    return UserConnector
