"""What all translators share: the connector's config, and a tap on the scheduler's calls to it."""

import sys
import time
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, ClassVar

from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.v1.outputs import KVConnectorOutput

from pagedcheck.adapters.compat import call
from pagedcheck.spec.engine import Leg, StepResult, Traits
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.transfers import (
    Allocated,
    Claimed,
    Connector,
    ConnectorCall,
    HandedOver,
    Tiering,
    Transfer,
)

# Leases and heartbeats read the clock. With this one they never fire, and runs repeat.
_STOPPED_CLOCK = SimpleNamespace(
    **{**vars(time), **dict.fromkeys(("time", "monotonic", "perf_counter"), lambda: 1000.0)}
)


class NoConnector:
    def __init__(
        self, connector: Any, layout: Layout, traits: Traits, simulated: Connector | None
    ) -> None:
        self.connector = connector
        self.layout = layout
        self.traits = traits
        self.simulated = simulated
        self.calls: list[ConnectorCall] = []

    @classmethod
    def transfer_config(cls, layout: Layout) -> Any:
        return None

    def request_params(self, request: str, leg: Leg, ticket: Any) -> dict[str, Any]:
        """The `kv_transfer_params` that a P/D proxy would put on the request."""
        raise NotImplementedError

    def transfers(self, metadata: Any) -> Sequence[Transfer]:
        """What a step's metadata asks of the worker."""
        return ()

    def tiering(self, output: Any) -> Tiering | None:
        """What a `SchedulerOutput` says of a host tier."""
        return None

    def connector_output(self, result: StepResult) -> Any:
        return None

    def finished(self, request: str, params: Any) -> None:
        """The engine has told the client that a request ended."""

    def take_calls(self) -> list[ConnectorCall]:
        calls, self.calls = self.calls, []
        return calls


class Translator(NoConnector):
    name: ClassVar[str]
    """The connector's name in vLLM's registry, or its class in `module`."""
    module: ClassVar[str | None] = None

    def __init__(
        self, connector: Any, layout: Layout, traits: Traits, simulated: Connector | None
    ) -> None:
        super().__init__(connector, layout, traits, simulated)
        self._tap(connector)

    @classmethod
    @cache
    def connector_class(cls) -> Any:
        config = KVTransferConfig(
            kv_connector=cls.name, kv_connector_module_path=cls.module, kv_role="kv_both"
        )
        try:
            connector_type = KVConnectorFactory.get_connector_class(config)
        except ValueError as error:
            raise Unsupported(f"this vLLM has no {cls.name}") from error
        for name, module in list(sys.modules.items()):
            if name.startswith("vllm.distributed.kv_transfer") and vars(module).get("time") is time:
                vars(module)["time"] = _STOPPED_CLOCK
        cls.prepare()
        return connector_type

    @classmethod
    def prepare(cls) -> None:
        """Make the imported connector safe to build, or raise `Unsupported`."""

    @classmethod
    def options(cls, layout: Layout) -> dict[str, Any]:
        """Further fields of its `KVTransferConfig`."""
        return {}

    @classmethod
    def transfer_config(cls, layout: Layout) -> Any:
        cls.connector_class()
        assert layout.config.connector is not None
        recompute = layout.config.connector.recompute_failures
        return KVTransferConfig(
            kv_connector=cls.name,
            kv_connector_module_path=cls.module,
            kv_role=layout.role,
            engine_id=layout.name,
            kv_load_failure_policy="recompute" if recompute else "fail",
            **cls.options(layout),
        )

    def worker_metadata(self, jobs: list[int]) -> Any:
        """How the connector's worker half reports finished jobs."""
        raise NotImplementedError

    def connector_output(self, result: StepResult) -> Any:
        if not (result.loaded or result.sent or result.invalid_blocks or result.jobs):
            return None
        return call(
            KVConnectorOutput,
            finished_recving=set(result.loaded) or None,
            finished_sending=set(result.sent) or None,
            failed_recving=set(result.failed_requests),
            invalid_block_ids=set(result.invalid_blocks),
            kv_connector_worker_meta=self.worker_metadata(result.jobs) if result.jobs else None,
        )

    def note(self, call: ConnectorCall) -> None:
        self.calls.append(call)

    def _tap(self, connector: Any) -> None:
        lookup, allocated = connector.get_num_new_matched_tokens, connector.update_state_after_alloc
        by_groups = hasattr(connector, "request_finished_all_groups")
        finish_name = "request_finished_all_groups" if by_groups else "request_finished"
        finish = getattr(connector, finish_name)

        def tapped_lookup(request: Any, local: int, *more: Any, **options: Any) -> Any:
            tokens, is_async = answer = lookup(request, local, *more, **options)
            self.note(Claimed(request.request_id, local, tokens, is_async))
            return answer

        def tapped_allocated(request: Any, blocks: Any, external: int) -> Any:
            tables = blocks.get_block_ids() if external else ()
            self.note(Allocated(request.request_id, tables, external))
            return allocated(request, blocks, external)

        def tapped_finish(request: Any, blocks: Any) -> Any:
            tables = [list(table) for table in (blocks if by_groups else [blocks])]
            kept, _ = answer = finish(request, blocks)
            self.note(HandedOver(request.request_id, tables, kept))
            return answer

        connector.get_num_new_matched_tokens = tapped_lookup
        connector.update_state_after_alloc = tapped_allocated
        setattr(connector, finish_name, tapped_finish)
