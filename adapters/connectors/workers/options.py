"""The `KVTransferConfig` of a node, and what a proxy puts on its requests."""

import copy
import mmap
from collections import Counter
from typing import Any

from pagedcheck.adapters.connectors.base import Tap
from pagedcheck.adapters.drift import has
from pagedcheck.adapters.hardware.machine import HOSTS, current
from pagedcheck.adapters.planner.layers import LAYER_COPIES, page_bytes
from pagedcheck.spec import rules
from pagedcheck.spec.config import CONNECTOR_NAMES, LEASE_SECONDS, ConnectorConfig
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Leg

NEEDED_BY = ("connector-workers",)
Fields = dict[str, Any]
_NIXL_PORT, _MOONCAKE_PORT = 5600, 8998


class BothHalves(Tap):
    @classmethod
    def transfer_config(cls, layout: Layout) -> Fields:
        connector = layout.config.connector
        assert connector is not None
        policy = "recompute" if connector.recompute_failures else "fail"
        fields = {"kv_role": layout.role, "kv_load_failure_policy": policy, **cls.fields(layout)}
        return {**fields, "engine_id": _engine_id(layout.name)}

    @classmethod
    def fields(cls, layout: Layout) -> Fields:
        connector = layout.config.connector
        assert connector is not None
        own = {"kv_connector": CONNECTOR_NAMES[connector.kind], "kv_role": layout.role}
        if layout.config.prefill is None:
            return own | {"kv_connector_extra_config": _store(layout, connector)}
        own |= _between_nodes(layout, connector)
        if not connector.store_blocks:
            return own
        store = {"kv_connector": CONNECTOR_NAMES["offloading"], "kv_role": "kv_both"}
        both = [own, store | {"kv_connector_extra_config": _offloading(layout, connector)}]
        return {
            "kv_connector": "MultiConnector",
            "kv_role": "kv_both",
            "kv_connector_extra_config": {"connectors": both},
        }

    def request_params(self, request: str, leg: Leg, ticket: Any) -> Fields:
        """What vLLM's example proxies send, for any connector: each reads only its own keys."""
        if leg == "prefill":
            asked = {"do_remote_decode": True, "do_remote_prefill": False, "transfer_id": request}
            return (copy.deepcopy(ticket) or {}) | asked
        prefill, host = self.layout.config.prefill, HOSTS["prefill"]
        assert prefill is not None
        known_in_advance = {
            "do_remote_prefill": True,
            "transfer_id": request,
            "remote_request_id": request,
            "remote_engine_id": _engine_id("prefill"),
            "remote_host": host,
            "remote_port": _NIXL_PORT,
            "remote_bootstrap_addr": f"http://{host}:{_MOONCAKE_PORT}",
            "tp_size": prefill.tensor_parallel,
        }
        return known_in_advance | (copy.deepcopy(ticket) or {})


def _engine_id(node: str) -> str:
    return f"{node}-{current().restarts if node == 'prefill' else 0}"


def _between_nodes(layout: Layout, connector: ConnectorConfig) -> Fields:
    extra: Fields = {"kv_lease_duration": LEASE_SECONDS}
    if connector.layerwise and not has("MooncakeLayerwiseRequestHandler"):
        raise Unsupported("this vLLM's Mooncake has no layerwise mode")
    if connector.kind == "mooncake":
        extra |= {
            "num_workers": 2,
            "transfer_mode": "layerwise" if connector.layerwise else "request",
        }
        return {"kv_connector_extra_config": extra}
    if connector.bidirectional:
        extra |= {"bidirectional_kv_xfer": True, "kv_recompute_threshold": 0}
    is_staged = connector.host_buffer if layout.name == "prefill" else connector.decode_host_buffer
    return {
        "kv_buffer_device": "cpu" if is_staged else "cuda",
        "enable_permute_local_kv": len({n.kv_layout for n in layout.config.nodes.values()}) > 1,
        "kv_connector_extra_config": extra,
    }


def _block_bytes(layout: Layout) -> int:
    """On one rank. A block has a page of each layer in a group. Too much only makes the store
    larger, while too little can leave it without a single chunk.
    """
    config, copies = layout.config, LAYER_COPIES
    if config.runner:
        copies = 1 + layout.lookahead.has_kv
    pages = [group.page for group in config.groups]
    if not config.is_hybrid:
        return copies * page_bytes(layout) * sum(pages)
    # The planner makes all groups as long as the rarest kind of layer, or pads to the commonest.
    alike = Counter(layer.table_kind for layer in config.groups).values()
    return copies * page_bytes(layout) * max(pages) * (1 if min(alike) == 1 else max(alike))


def _store(layout: Layout, connector: ConnectorConfig) -> Fields:
    if connector.kind == "mooncake-store":
        return {"save_decode_cache": connector.stores_decodes}
    if connector.kind == "offloading":
        return _offloading(layout, connector)
    size = connector.store_blocks * _block_bytes(layout) * layout.node.tensor_parallel
    return {"cpu_bytes_to_use": size, "lazy_offload": connector.lazy_stores}


def _offloading(layout: Layout, connector: ConnectorConfig) -> Fields:
    block, ranks = _block_bytes(layout), layout.node.tensor_parallel
    chunk = rules.blocks_for(block * connector.blocks_per_chunk, mmap.PAGESIZE) * mmap.PAGESIZE
    extra: Fields = {
        "cpu_bytes_to_use": connector.store_blocks * chunk * ranks,
        "offload_prompt_only": not connector.stores_decodes,
        "store_threshold": connector.store_threshold,
        "eviction_policy": connector.eviction,
    }
    if connector.blocks_per_chunk > 1:
        extra["blocks_per_chunk"] = connector.blocks_per_chunk
    if connector.sync_load_blocks:
        extra["sync_load_budget_bytes"] = connector.sync_load_blocks * block * ranks
    if connector.disk_tier:
        disk = {"root_dir": str(current().folder / "disk"), "n_read_threads": 1}
        tier = {"type": "fs", "n_write_threads": 1, **disk}
        extra |= {"spec_name": "TieringOffloadingSpec", "secondary_tiers": [tier]}
    return extra
