"""What all translators share: the connector's config, and a tap on the scheduler's calls to it."""

import sys
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

from vllm import config as configs
from vllm.distributed.kv_transfer.kv_connector import factory
from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.v1 import outputs

from pagedcheck.adapters.drift import has, needed_by
from pagedcheck.adapters.hardware import threads
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Leg, StepResult, Traits
from pagedcheck.spec.protocols.transfers import (
    Allocated,
    Claimed,
    Connector,
    ConnectorCall,
    HandedOver,
    Tiering,
    Transfer,
)

NEEDED_BY = ("pd", "connector", "offloading", "hisparse")


class NoConnector:
    """All that `VllmEngine` asks about its connector, with the answers for having none."""

    def __init__(
        self, connector: Any, layout: Layout, traits: Traits, simulated: Connector | None
    ) -> None:
        self.connector = connector
        self.layout = layout
        self.traits = traits
        self.simulated = simulated
        self.calls: list[ConnectorCall] = []

    @classmethod
    def transfer_config(cls, layout: Layout) -> dict[str, Any] | None:
        """The fields of its `KVTransferConfig`."""
        return None

    def resets_store(self) -> bool:
        return True

    def request_params(self, request: str, leg: Leg, ticket: Any) -> dict[str, Any]:
        """The `kv_transfer_params` that a P/D proxy would put on the request."""
        raise NotImplementedError

    def transfers(self, metadata: Any) -> Sequence[Transfer]:
        """What a step's metadata asks of the worker."""
        return ()

    def tiering(self, output: Any) -> Tiering | None:
        """What a `SchedulerOutput` says of a host tier."""
        return None

    def runner_fields(self, result: StepResult) -> dict[str, Any]:
        """What the worker half adds to a `ModelRunnerOutput`."""
        return {}

    def step_retired(self, result: StepResult) -> None:
        """The scheduler has processed this result of the connector's own worker half."""

    def finished(self, request: str, params: Any) -> None:
        """The engine has told the client that a request ended."""

    def take_calls(self) -> list[ConnectorCall]:
        calls, self.calls = self.calls, []
        return calls


@needed_by("load-failure")
def _failures(result: StepResult) -> dict[str, Any]:
    failures: dict[str, Sequence[object]] = {
        "failed_recving": result.failed_requests,
        "invalid_block_ids": result.invalid_blocks,
    }
    return {name: set(failed) for name, failed in failures.items() if failed}


class Tap(NoConnector):
    """Notes the scheduler's calls to its connector, which are all that the contract has."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tap(self.connector)

    @needed_by("store-reset")
    def resets_store(self) -> bool:
        """The scheduler reports a reset as done even if the connector has no way to do it."""
        if not has("KVConnectorBase_V1.reset_cache"):
            return False
        return type(self.connector).reset_cache is not base.KVConnectorBase_V1.reset_cache

    def runner_fields(self, result: StepResult) -> dict[str, Any]:
        return {"kv_connector_output": result.handle}

    def step_retired(self, result: StepResult) -> None:
        # A scheduler half may hold back a send that has ended before its request.
        output: Any = result.handle
        result.sent = sorted(output.finished_sending or ())

    def note(self, call: ConnectorCall) -> None:
        self.calls.append(call)

    def _tap(self, connector: Any) -> None:
        lookup, allocated = connector.get_num_new_matched_tokens, connector.update_state_after_alloc
        by_groups = isinstance(connector, base.SupportsHMA)
        finish_name = "request_finished_all_groups" if by_groups else "request_finished"
        finish = getattr(connector, finish_name)

        # `crashes` blames the connector for what is raised under a function named `tapped_*`.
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


class Translator(Tap):
    """Tells our model of a worker half what the connector's metadata asks for."""

    name: ClassVar[str]
    """The connector's name in vLLM's registry, or its class in `module`."""
    module: ClassVar[str | None] = None

    @classmethod
    @cache
    def connector_class(cls) -> Any:
        transfer = configs.KVTransferConfig(
            kv_connector=cls.name, kv_connector_module_path=cls.module, kv_role="kv_both"
        )
        try:
            connector_type = factory.KVConnectorFactory.get_connector_class(transfer)
        except ValueError as error:
            raise Unsupported(f"this vLLM has no {cls.name}") from error
        # On the real clock, a lease would end at another step in each run.
        for name, module in list(sys.modules.items()):
            if name.startswith("vllm.distributed.kv_transfer") and vars(module).get("time") is time:
                vars(module)["time"] = threads.Clock()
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
    def transfer_config(cls, layout: Layout) -> dict[str, Any]:
        cls.connector_class()
        assert layout.config.connector is not None
        recompute = layout.config.connector.recompute_failures
        return {
            "kv_connector": cls.name,
            "kv_connector_module_path": cls.module,
            "kv_role": layout.role,
            "engine_id": layout.name,
            "kv_load_failure_policy": "recompute" if recompute else "fail",
            **cls.options(layout),
        }

    @property
    def num_workers(self) -> int:
        return self.layout.node.pipeline_stages * self.layout.config.context_parallel

    def worker_metadata(self, jobs: list[int]) -> Any:
        """How the connector's worker half reports finished jobs."""
        raise NotImplementedError

    def runner_fields(self, result: StepResult) -> dict[str, Any]:
        if not (result.loaded or result.sent or result.invalid_blocks or result.jobs):
            return {}
        output = outputs.KVConnectorOutput(
            finished_recving=set(result.loaded) or None,
            finished_sending=set(result.sent) or None,
            kv_connector_worker_meta=self.worker_metadata(result.jobs) if result.jobs else None,
            **_failures(result),
        )
        return {"kv_connector_output": output}
