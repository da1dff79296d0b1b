"""Edits of the model runner of vLLM 0.36.0, for `gate_edits.py`."""

# ruff: noqa: E501

import random
from pathlib import Path

from edits import Edit
from mutants import RUNNER_FILES, all_mutants

GPU = "worker/gpu"
RUNNER, STATES, TABLES = (f"{GPU}/{name}.py" for name in ("model_runner", "states", "block_table"))

# Model-written, from reading the source, and before any was run.
HARMLESS: dict[str, Edit] = {
    "the oldest free row is taken": [(STATES, r"free_indices\.pop\(\)", "free_indices.pop(0)")],
    "the lowest free row is taken": [(STATES, r"( +)self\.free_indices\.append\(req_idx\)\n", r"\g<0>\1self.free_indices.sort(reverse=True)\n")],
    "rows are freed in reverse": [(RUNNER, r"sorted\(finished_req_ids\)", "sorted(finished_req_ids, reverse=True)")],
    "ties in a batch go by name": [(RUNNER, r"return sorted\(num_tokens_per_req, key=key\)", "return sorted(sorted(num_tokens_per_req), key=key)")],
    "staged writes land in another order": [(STATES, r"( +self\.total_len\.apply_write\(\)\n)( +self\.all_token_ids\.apply_write\(\)\n)", r"\2\1")],
    "a spare pinned buffer": [(f"{GPU}/buffer_utils.py", r"max\(2, n\)", "max(2, n) + 1")],
    "smaller tiles for tables": [(TABLES, r"BLOCK_SIZE=1024", "BLOCK_SIZE=256")],
    "smaller tiles for inputs": [(f"{GPU}/input_batch.py", r"BLOCK_SIZE=1024", "BLOCK_SIZE=128")],
    "the sum of a slot is commuted": [(TABLES, r"block_numbers \* kv_block_size \+ block_offsets", "block_offsets + kv_block_size * block_numbers")],
    "an output waits for the whole device": [(f"{GPU}/async_utils.py", r"self\.copy_event\.synchronize\(\)", "torch.accelerator.synchronize()")],
}  # fmt: skip


def mutants(release: Path, seed: int, size: int) -> dict[str, Edit]:
    """A sample of the one-place changes to the runner and its kernels."""
    sample = random.Random(seed).sample(all_mutants(release / "vllm/v1" / GPU, RUNNER_FILES), size)
    return {
        each.name: [(f"{GPU}/{each.file}", r"(?s)\A.+", lambda text, m=each: m.apply(text[0]))]
        for each in sample
    }
