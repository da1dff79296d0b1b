"""The save to the host indexes a Mamba layer with the attention layers' kernel blocks."""

from types import SimpleNamespace

from harness import torch
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.base_worker import NixlBaseConnectorWorker

BLOCKS, SPLIT = 100, 16
caches = {"attention": torch.zeros(BLOCKS * SPLIT), "mamba": torch.zeros(BLOCKS)}


def copy_blocks(sources, targets, source_blocks, target_blocks, direction):
    """As `copy_kv_blocks` does, with CUDA's `swap_out_blocks_to_host`."""
    for name, source in sources.items():
        targets[name][target_blocks] = source[source_blocks]


worker = SimpleNamespace(
    use_host_buffer=True,
    copy_blocks=copy_blocks,
    device_kv_caches=caches,
    host_xfer_buffers={name: cache.clone() for name, cache in caches.items()},
    kv_cache_config=SimpleNamespace(
        transfer_groups=[SimpleNamespace(layer_names=[name]) for name in caches]
    ),
    _physical_blocks_per_group=[SPLIT, 1],
    _logical_to_kernel_block_ids=NixlBaseConnectorWorker._logical_to_kernel_block_ids,
)
save = SimpleNamespace(local_block_ids=([7], [8]))
try:
    NixlBaseConnectorWorker.save_kv_to_host(worker, SimpleNamespace(reqs_to_save={"a": save}))
except IndexError as error:
    print(f"Saving blocks 7 and 8 of {BLOCKS} raises: {error}")
else:
    raise AssertionError("The save stayed in bounds.")
