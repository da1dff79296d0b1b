import torch
from kernel_harness import i32, large_cache
from vllm.v1.attention.ops.xpu_mla_sparse import triton_bf16_mla_sparse_interface

WIDTH = 576
FAR = 2**31 // WIDTH + 1
rows, before = large_cache(FAR + 1, 1, WIDTH)
rows[1] = rows[FAR] = 1
before[: 2 * WIDTH] = 5  # Where an offset just past 2^31 lands in 32 bits.


def attend(row):
    indices = i32(row, *[-1] * 15).view(1, 1, 16)
    out, _, _ = triton_bf16_mla_sparse_interface(
        torch.zeros(1, 1, WIDTH).half(), rows, indices, 1.0
    )
    return out[0, 0, 0].item()


near, far = attend(1), attend(FAR)
print(f"Row 1 gives {near}, and the equal row {FAR} gives {far}.")
assert (near, far) == (1, 5)
