"""Plugs the simulator's own connector into vLLM, through vLLM's public connector interface."""

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    SupportsHMA,
)
from vllm.v1.request import RequestStatus

from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.transfers import Connector, Transfer

NEEDED_BY = ("connector",)
_COMPLETED = (RequestStatus.FINISHED_STOPPED, RequestStatus.FINISHED_LENGTH_CAPPED)
_LOADS = "it loads"


class Bridge(KVConnectorBase_V1, SupportsHMA):  # type: ignore[misc]
    inner: Connector

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self.num_groups = len(kv_cache_config.kv_cache_groups)
        self.loads_as_producer = vllm_config.kv_transfer_config.get_from_extra_config(_LOADS, False)

    @property
    def has_unordered_loads(self) -> bool:
        """Where vLLM asks, a producer must own up to its loads."""
        return bool(self.loads_as_producer or super().has_unordered_loads)

    def get_num_new_matched_tokens(self, request: Any, local: int) -> tuple[int | None, bool]:
        return self.inner.lookup(request.request_id, request.num_tokens, local)

    def update_state_after_alloc(self, request: Any, blocks: Any, external: int) -> None:
        self.inner.allocated(request.request_id, blocks.get_block_ids(), external)

    def build_connector_meta(self, scheduler_output: Any) -> Any:
        return KVConnectorMetadata()

    def request_finished_all_groups(self, request: Any, tables: Any) -> tuple[bool, None]:
        return self.inner.finished(request.request_id, tables, request.status in _COMPLETED), None

    def get_loaded_kv_cache_group_ids(self, request: Any) -> tuple[int, ...]:
        return tuple(range(self.num_groups))

    def _worker_half(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError("The simulator is this connector's worker.")

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = _worker_half


class Simulated(Translator):
    name = Bridge.__name__
    module = __name__

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.connector.inner = self.simulated

    @classmethod
    def options(cls, layout: Layout) -> dict[str, Any]:
        assert layout.config.connector is not None
        return {"kv_connector_extra_config": {_LOADS: layout.config.connector.loads_as_producer}}

    def transfers(self, metadata: Any) -> list[Transfer]:
        assert self.simulated is not None
        return self.simulated.take_transfers()
