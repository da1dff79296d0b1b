from unittest.mock import patch

import torch
from kernel_harness import i32, large_cache
from vllm.v1.attention.ops.rocm_aiter_mla_sparse import _rocm_sparse_attn_prefill_ragged_triton

WIDTH = 512
FAR = 2**31 // WIDTH
rows, before = large_cache(FAR + 1, WIDTH)
rows[1] = rows[FAR] = 1
before[:WIDTH] = 5  # Where an offset of 2^31 lands in 32 bits.


def attend(row):
    q = torch.zeros(1, 1, WIDTH).half()
    with patch.object(torch.Tensor, "is_cpu", False):  # The launcher asserts it.
        out = _rocm_sparse_attn_prefill_ragged_triton(
            q, rows, i32(row), i32(0, 1), 1.0, None, 448, 64
        )
    return out[0, 0, 0].item()


near, far = attend(1), attend(FAR)
print(f"Row 1 gives {near}, and the equal row {FAR} gives {far}.")
assert (near, far) == (1, 5)
