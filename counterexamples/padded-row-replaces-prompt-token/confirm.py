from kernel_harness import i32, i64
from vllm.v1.worker.gpu.input_batch import combine_sampled_and_draft_tokens

# A prompt of five tokens ends in 42. Four are computed, and one draft row pads the step.
input_ids = i32(42, 0)
combine_sampled_and_draft_tokens(
    input_ids, i32(0), i64(7)[:, None], i32(0, 2), i32(6), i32(5), i64(0)[:, None], i32(0, 2), 2
)
print(f"The prompt's last token, 42, goes into the model as {input_ids[0]}.")
assert input_ids[0] == 7
