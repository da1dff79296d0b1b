"""From one rank to two, Mooncake cuts a Mamba page in the middle, across its states."""

import harness  # noqa: F401
import torch
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake
from vllm.model_executor.layers.mamba.mamba_utils import create_conv_temporal_state_spec
from vllm.v1.kv_cache_interface import MambaSpec


def parts(page, heads):
    """Each state's view of a page, with dimension 1 sharded over the ranks."""
    spec = MambaSpec(block_size=16, shapes=((2, 8 * heads), (heads, 16)), dtypes=(torch.uint8,) * 2)
    spec = create_conv_temporal_state_spec(spec, {"x": 4 * heads, "B": 4 * heads}, dim_first=False)
    assert spec.page_size_bytes == len(page)
    return spec.slice_for_tp_transfer(page.view(1, 1, 1, -1))


page = torch.arange(128, dtype=torch.uint8)
regions = [[mooncake.TransferRegion("layer", 0, 0, size, size)] for size in (128, 64)]
assert mooncake._validate_asymmetric_region_lengths(*regions, 1, 2, False) is None
_, start, _, length = mooncake._compute_sender_transfer_plan(0, 1, 0, 2, 128, 64, False)

sent, got = parts(page, heads=4), parts(page[start : start + length], heads=2)
wrong = [name for name in sent if not got[name].equal(sent[name].chunk(2, dim=1)[0])]
print(f"Rank 0 gets bytes {start} to {start + length}, so these are wrong: {wrong}.")
assert "temporal" in wrong
