"""From four ranks with two KV heads to one, Mooncake writes a head of all layers as one run."""

import ctypes
from collections import OrderedDict
from types import SimpleNamespace

import harness  # noqa: F401
import torch
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec

LAYERS, HEADS, BLOCKS, TOKENS = ("layers.0", "layers.1"), 2, 2, 4


class Worker(mooncake.MooncakeConnectorWorker):
    """It starts no thread and opens no socket. Its `cache` is indexed by block, layer and head."""

    def __init__(self, layout, rank, ranks):
        heads = max(HEADS // ranks, 1)
        spec = AttentionSpec(block_size=TOKENS, num_kv_heads=heads, head_size=4, dtype=torch.uint8)
        self.cache = torch.zeros(BLOCKS, len(LAYERS), heads, TOKENS, 8, dtype=torch.uint8)
        if layout == "LBHNC":
            self.cache = self.cache.transpose(0, 1).contiguous().transpose(0, 1)
        self.tp_rank, self.tp_size, self.pp_size = rank, ranks, 1
        self.hostname, self.rpc_port = "", 0
        self.use_mla, self.projects_draft_context_kv, self.is_kv_consumer = False, False, True
        self._physical_blocks_per_logical_kv_block = 1
        self._layer_specs = dict.fromkeys(LAYERS, spec)
        self._prepared_transfer_regions, self._layout_by_peer = {}, OrderedDict()
        self._acked_layout_peers = set()
        self.transfer_backend = SimpleNamespace(register_regions=lambda regions: None)
        self.transfer_topo = SimpleNamespace(
            local_replicates_kv_cache=ranks > HEADS, total_num_kv_heads=HEADS
        )
        self.vllm_config = SimpleNamespace(num_reprefillable_tokens=0)
        self.cache_config = SimpleNamespace(kv_cache_layout=layout)
        group = SimpleNamespace(manager_cls=FullAttentionManager, host_resident=False)
        self.kv_cache_config = SimpleNamespace(
            num_blocks=BLOCKS,
            hisparse_shared_host_pool=False,
            has_mamba_layers=False,
            kv_cache_groups=[],
            transfer_groups=[group],
            transfer_group_index_by_layer=dict.fromkeys(LAYERS, 0),
        )
        self.register_kv_caches(dict(zip(LAYERS, self.cache.unbind(1), strict=True)))


def received(layout):
    """By layer and head. The prefill node holds ten times the layer, plus the head, both from 1."""
    decode = Worker(layout, 0, 1)
    pull = mooncake.PullReqMeta("a", "t", [[1]], "prefill", "never contacted")
    message = decode._build_pull_metadata({"a": pull}, include_layout=True)
    for rank in range(4):
        prefill = Worker(layout, rank, 4)
        for layer in range(len(LAYERS)):
            prefill.cache[1, layer] = 10 * (layer + 1) + rank // 2 + 1
        ours, theirs, refusal = prefill._prepare_transfer_regions(message)
        assert refusal is None, refusal
        ready = [("a", SimpleNamespace(local_block_ids=[[1]]))]
        try:
            prefill._build_transfer_params(ready, message, ours, theirs).send(None)
        except StopIteration as end:
            for source, target, length in zip(*end.value[:3], strict=True):
                ctypes.memmove(int(target), int(source), int(length))
    return decode.cache[1, :, :, 0, 0].tolist()


default, packed = received("LBHNC"), received("BLHNC")
print(f"The decode node gets {default} under LBHNC, and {packed} under BLHNC.")
assert default == [[11, 12], [21, 22]] and packed == [[11, 21], [12, 22]]
