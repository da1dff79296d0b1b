from unittest.mock import patch

import torch
from harness import Engine
from vllm.v1.worker.utils import copy_kv_cache_blocks_inplace

cache = {"prefix_match_unit": 16}
engine = Engine(("full", "mamba"), 1024, num_blocks=64, caching=True, cache=cache)
first_turn = engine.add("first turn", 500)
while not first_turn.is_finished():
    engine.step()

# Two prompts begin with those 500 tokens, and agree past the end of the first block.
engine.add("a", 3000)
engine.add("b", [*range(100, 1200), 1, 2, 3])
copies = engine.launch().kv_cache_block_copies
pairs = [(copy.src_block_id, copy.dst_block_id) for copy in copies]
chained = {source for source, _ in pairs} & {target for _, target in pairs}
print(f"One step copies {pairs}. Both source and target: {chained}.")
assert chained  # On CUDA, the worker asserts that there is none.

# On other devices it copies. Here each block starts out holding its own id.
memory = torch.arange(64).reshape(64, 1)
with patch("vllm.v1.worker.utils.async_tensor_h2d", torch.as_tensor):  # No pinned memory here.
    copy_kv_cache_blocks_inplace([memory], 64, copies)
blocks = [engine.scheduler.kv_cache_manager.get_block_ids(name)[0][0] for name in "ab"]
origins = memory[blocks, 0].tolist()
print(f"The two requests share a prefix, and get the old contents of blocks {origins}.")
assert origins[0] != origins[1]
