"""From one rank to two, Mooncake cuts a page in the middle: across a Mamba page's states, and
across the tokens of an LBNHC page.
"""

import ctypes
from collections import OrderedDict
from types import SimpleNamespace

import harness  # noqa: F401
import torch
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake
from vllm.model_executor.layers.mamba.mamba_utils import create_conv_temporal_state_spec
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, MambaManager
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec

LAYER, HEADS, BLOCKS, TOKENS = "layers.0", 4, 2, 4


def mamba(heads):
    spec = MambaSpec(block_size=16, shapes=((2, 8 * heads), (heads, 16)), dtypes=(torch.uint8,) * 2)
    spec = create_conv_temporal_state_spec(spec, {"x": 4 * heads, "B": 4 * heads}, dim_first=False)
    return spec, torch.zeros(BLOCKS, 1, 1, spec.page_size_bytes, dtype=torch.uint8)


def token_major(heads):
    spec = AttentionSpec(block_size=TOKENS, num_kv_heads=heads, head_size=4, dtype=torch.uint8)
    return spec, torch.zeros(BLOCKS, TOKENS, heads, 8, dtype=torch.uint8).transpose(1, 2)


class Worker(mooncake.MooncakeConnectorWorker):
    """Rank 0 of `ranks`, with one layer. It starts no thread and opens no socket."""

    def __init__(self, layer, ranks):
        self.spec, self.cache = layer(HEADS // ranks)
        self.tp_rank, self.tp_size, self.pp_size, self.hostname, self.rpc_port = 0, ranks, 1, "", 0
        self.use_mla, self.projects_draft_context_kv, self.is_kv_consumer = False, False, True
        self._physical_blocks_per_logical_kv_block, self._layer_specs = 1, {LAYER: self.spec}
        self._prepared_transfer_regions, self._layout_by_peer = {}, OrderedDict()
        self._acked_layout_peers = set()
        self.transfer_backend = SimpleNamespace(register_regions=lambda regions: None)
        self.transfer_topo = SimpleNamespace(
            local_replicates_kv_cache=False, total_num_kv_heads=HEADS
        )
        manager = MambaManager if layer is mamba else FullAttentionManager
        self.vllm_config = SimpleNamespace(num_reprefillable_tokens=0)
        self.cache_config = SimpleNamespace(kv_cache_layout="LBHNC" if layer is mamba else "LBNHC")
        self.kv_cache_config = SimpleNamespace(
            num_blocks=BLOCKS,
            hisparse_shared_host_pool=False,
            has_mamba_layers=layer is mamba,
            kv_cache_groups=[],
            transfer_groups=[SimpleNamespace(manager_cls=manager, host_resident=False)],
            transfer_group_index_by_layer={LAYER: 0},
        )
        self.register_kv_caches({LAYER: self.cache})

    def parts(self):
        """Those of block 1, with dimension 1 sharded over the ranks."""
        return self.spec.slice_for_tp_transfer(self.cache[1:])


def wrong_parts(layer):
    prefill, decode = Worker(layer, 1), Worker(layer, 2)
    prefill.cache[1] = torch.arange(prefill.spec.page_size_bytes).view(prefill.cache[1].shape)
    pull = mooncake.PullReqMeta("a", "t", [[1]], "prefill", "never contacted")
    message = decode._build_pull_metadata({"a": pull}, include_layout=True)
    ours, theirs, refusal = prefill._prepare_transfer_regions(message)
    assert refusal is None, refusal
    ready = [("a", SimpleNamespace(local_block_ids=[[1]]))]
    try:
        prefill._build_transfer_params(ready, message, ours, theirs).send(None)
    except StopIteration as end:
        for source, target, length in zip(*end.value[:3], strict=True):
            ctypes.memmove(int(target), int(source), int(length))
    sent, got = prefill.parts(), decode.parts()
    return [name or "KV" for name in sent if not got[name].equal(sent[name].chunk(2, dim=1)[0])]


wrong = wrong_parts(mamba) + wrong_parts(token_major)
print(f"On rank 0 of the decode node these are wrong: {wrong}.")
assert {"temporal", "KV"} <= set(wrong)
