from types import SimpleNamespace

from kernel_harness import i32, i64
from vllm.v1.worker.gpu.spec_decode.autoregressive.speculator import prepare_decode_inputs

# The target ran 10 positions and rejected the last 3. The first draft pass left its length here.
buffers = SimpleNamespace(
    input_ids=i32(0), positions=i64(6), query_start_loc=i32(0, 0), seq_lens=i32(10)
)
prepare_decode_inputs(i64(5), i32(10), i32(3), buffers, 64, 1, advance_draft_positions=False)
print(f"7 positions are valid, and the drafter attends to {buffers.seq_lens[0]}.")
assert buffers.seq_lens[0] == 10
