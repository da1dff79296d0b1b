import torch
from kernel_harness import i32, i64, verify
from vllm.v1.sample.rejection_sampler import rejection_random_sample_kernel

# Token 1 is certain at the first place. Index -1 of the second row is that very probability.
target = [[0.0, 1.0], [0.5, 0.5], [0.5, 0.5]]
v2 = verify([1, -1], target)

v1 = i32(-9, -9, -9)
rejection_random_sample_kernel[(1,)](
    *(v1, i32(2), i32(1, -1), None, torch.tensor(target), i64(0), i32(0, 0)),
    *(torch.tensor([0.5, 0.5]), torch.tensor([False]), 2, 2, None),
    NO_DRAFT_PROBS=True,
    SYNTHETIC_MODE=False,
)
print(f"The drafts [1, -1] give {v1.tolist()} in the V1 sampler and {v2} in the V2 sampler.")
assert v1.tolist() == [1, -1, 0]
assert v2[:2] == [1, -1] and len(v2) == 3
