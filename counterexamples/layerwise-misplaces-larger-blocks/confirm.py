"""Layerwise Mooncake takes a block of 32 tokens for two of 16, though it is not split."""

from types import SimpleNamespace

import harness  # noqa: F401
import torch
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.worker.utils import select_common_block_size

LAYER, BLOCKS, BLOCK = "layers.0", 8, 3
# What FlashAttention and Triton attention declare. So the runner keeps blocks of 32 whole.
backend = SimpleNamespace(get_supported_kernel_block_sizes=lambda *_: [MultipleOf(16)])
assert select_common_block_size(32, [backend]) == 32
spec = AttentionSpec(block_size=32, num_kv_heads=2, head_size=8, dtype=torch.uint8)
cache = torch.zeros(BLOCKS, 2, 32, 16, dtype=torch.uint8)
group = SimpleNamespace(
    manager_cls=FullAttentionManager, layer_names=[LAYER], block_size=32, host_resident=False
)


class Worker(mooncake.MooncakeConnectorWorker):
    """Its block size is that of another group, whose heads are twice as large."""

    def __init__(self):
        self._layerwise, self.block_size, self._physical_blocks_per_logical_kv_block = True, 16, 1
        self.tp_rank, self.tp_size, self.use_mla, self.is_kv_consumer = 0, 1, False, True
        self._kv_layout_id, self._layer_specs = 0, {LAYER: spec}
        self.cache_config = SimpleNamespace(kv_cache_layout="LBHNC")
        self._prepared_transfer_regions = self._layout_by_peer = self._acked_layout_peers = {}
        self.transfer_backend = SimpleNamespace(register_regions=lambda regions: None)
        self.transfer_topo = SimpleNamespace(local_replicates_kv_cache=False, total_num_kv_heads=2)
        self.kv_cache_config = SimpleNamespace(
            num_blocks=BLOCKS,
            hisparse_shared_host_pool=False,
            has_mamba_layers=False,
            transfer_groups=[group],
            transfer_group_index_by_layer={LAYER: 0},
        )

    pcp_rank, _spec_signature = 0, str


worker = Worker()
worker.register_kv_caches({LAYER: cache})
regions, peer = worker._local_transfer_regions, SimpleNamespace(remote_tp_rank=0, remote_tp_size=1)
_, targets, lengths = worker._build_block_descriptors([[1]], [[BLOCK]], peer, regions, regions)
written = [(int(address) - cache.data_ptr()) // spec.page_size_bytes for address in targets]
print(f"For block {BLOCK} it writes {lengths} bytes of {cache[0].nbytes} into blocks {written}.")
assert written == [2 * BLOCK, 2 * BLOCK + 1]
