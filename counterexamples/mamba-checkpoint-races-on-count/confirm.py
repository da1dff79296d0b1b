import torch
from kernel_harness import i32, i64
from vllm.v1.worker.mamba_utils import postprocess_mamba_fused_kernel

# Blocks of 4. The real token is the third and one of the drafts is accepted, so the state after
# it, in table entry 1, belongs in entry 0. Two layers are alike in everything.
table = i32(0, 1)
layers = [i32(10, 11), i32(10, 11)]
postprocess_mamba_fused_kernel[(1, 2)](
    *(i32(2), i32(0), None, i32(4), None, i64(table.data_ptr()), 2),
    *(i64(*(layer.data_ptr() for layer in layers)), i64(4, 4), i32(4, 4), i64(1, 1)),
    *(i32(0, 0), i32(0, 0), i32(0, 0), i64(0, 0), None, i32(0), 1),
    block_size=4,
    COPY_BLOCK_SIZE=16,
    CONV_STATE_DIM_FIRST=False,
    HAS_IDX_MAPPING=True,
    PRECOMPUTED_NEW_COMPUTED=True,
)
saved = torch.stack(layers)[:, 0].tolist()
print(f"Both layers should save the state 11, and they save {saved}.")
assert saved == [11, 10]
