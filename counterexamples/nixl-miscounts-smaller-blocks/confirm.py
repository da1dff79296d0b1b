"""NIXL counts a group's blocks of 16 tokens in the 32-token blocks of another group."""

from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import Mock, patch

import harness  # noqa: F401
import torch
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import base_worker, pull_worker
from vllm.v1.kv_cache_interface import AttentionSpec

# The decode node's two groups. The prefill node's blocks are half as large: 16 and 32.
SIZES, BLOCKS, TOKENS = {"small": 32, "large": 64}, 8, 48
OURS, THEIRS = [1, 2], [5, 6, 7]


class Registered(Exception):
    """Ends the registration once it has read the shapes, since the rest needs NIXL."""


worker = object.__new__(pull_worker.NixlPullConnectorWorker)
worker.shutdown = lambda: None
worker.block_size = 64  # As `__init__` sets it: the lcm of the groups' sizes.
worker._layer_specs = {
    name: AttentionSpec(block_size=size, num_kv_heads=1, head_size=512 // size, dtype=torch.uint8)
    for name, size in SIZES.items()
}
worker.kv_cache_config = SimpleNamespace(
    num_blocks=BLOCKS,
    transfer_groups=[SimpleNamespace(host_resident=False)] * 2,
    transfer_group_index_by_layer={"small": 0, "large": 1},
)
caches = {name: torch.zeros(BLOCKS, 1, size, 1024 // size) for name, size in SIZES.items()}
stop = property(Mock(side_effect=Registered))
with (
    patch.object(type(worker), "transfer_tp_rank", stop, create=True),
    suppress(Registered),
):
    base_worker.NixlBaseConnectorWorker.register_kv_caches(worker, caches)

worker._remote_physical_blocks_per_group = {"P": [1, 1]}
worker.transfer_topo = SimpleNamespace(
    get_engine_info=lambda _: SimpleNamespace(remote_block_size=32),
    block_size_ratio=lambda remote_size: worker.block_size // remote_size,
)
halves, sources, _ = worker._pair_blocks("P", 0, 0, OURS, 0, THEIRS, num_tokens=TOKENS)
print(f"The first three halves of the blocks {OURS} are [2, 3, 4], and should get {THEIRS}.")
print(f"The halves {halves} get {sources}.")
assert (halves, sources) != ([2, 3, 4], THEIRS), "The blocks are paired by position."
