"""From one rank to two, Mooncake sends half the tokens of an LBNHC page for half its heads."""

from types import SimpleNamespace

import harness  # noqa: F401
import torch
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake
from vllm.v1.kv_cache_interface import AttentionSpec

TOKENS, HEADS = 16, 2
spec = AttentionSpec(block_size=TOKENS, num_kv_heads=HEADS, head_size=8, dtype=torch.uint8)
size = spec.page_size_bytes
ours, theirs = ([mooncake.TransferRegion("layer", 0, 0, n, n)] for n in (size, size // 2))
worker = SimpleNamespace(
    use_mla=False,
    tp_size=1,
    kv_cache_config=SimpleNamespace(has_mamba_layers=False, kv_cache_layout="LBNHC"),
    transfer_topo=SimpleNamespace(total_num_kv_heads=HEADS),
    _layer_specs={"layer": spec},
)
assert mooncake.MooncakeConnectorWorker._validate_head_resharding_layout(worker, 2, ours) is None
assert mooncake._validate_asymmetric_region_lengths(ours, theirs, 1, 2, False, HEADS) is None
plan = mooncake._compute_sender_transfer_plan(0, 1, 0, 2, size, size // 2, False, HEADS)
_, start, _, length = plan

# Each byte holds the number of its head. A token's heads lie side by side.
page = torch.arange(HEADS).view(1, HEADS, 1).expand(TOKENS, HEADS, size // TOKENS // HEADS)
got = page.flatten()[start : start + length].view(TOKENS, -1)[:, 0].tolist()
print(f"Rank 0 has head 0, and its {TOKENS} slots get the heads {got}.")
assert got == [0, 1] * (TOKENS // 2)
