import torch
from kernel_harness import i32, large_cache
from vllm.v1.attention.ops.triton_decode_attention import decode_attention_fwd

PAGE, SIZE = 16, 16
FAR = 2**31 // (PAGE * SIZE)
cache, before = large_cache(FAR + 1, PAGE, 1, SIZE)
cache[1] = cache[FAR] = 1
before[: PAGE * SIZE] = 5  # Where an offset of 2^31 lands in 32 bits.


def attend(page, heads):
    q, out, lse = (
        torch.ones(1, heads, SIZE).half(),
        torch.zeros(1, heads, SIZE),
        torch.zeros(1, heads),
    )
    logits = torch.zeros(1, heads, 1, SIZE + 1)
    decode_attention_fwd(q, cache, cache, out, lse, i32(page)[None], i32(1), logits, 1, 1.0, PAGE)
    return out[0, 0, 0].item()


for heads in (1, 2):  # The plain kernel, and the grouped one.
    near, far = attend(1, heads), attend(FAR, heads)
    print(f"With {heads} query heads, page 1 gives {near} and the equal page {FAR} gives {far}.")
    assert (near, far) == (1, 5)
