"""A dummy batch that is grown to a FULL graph's requests has more DFlash queries than fit."""

from contextlib import suppress
from unittest.mock import MagicMock, patch

import harness  # noqa: F401
import torch
from vllm.config import CUDAGraphMode
from vllm.v1.worker.gpu.cudagraph_utils import CudaGraphManager
from vllm.v1.worker.gpu.input_batch import InputBatch, InputBuffers
from vllm.v1.worker.gpu.spec_decode.dflash import speculator as dflash

REQUESTS, BUDGET, QUERIES = 256, 2048, 16

graphs = MagicMock(
    cudagraph_mode=CUDAGraphMode.FULL,
    max_num_reqs=REQUESTS,
    lora_capture_cases=[0],
    _capture_descs={},
    _candidates={},
    _maybe_ubatch_twin=lambda _: None,
)
graphs.compilation_config.prefill_cudagraph_capture_token_sizes = [REQUESTS]
graphs.vllm_config.model_config.max_model_len = BUDGET
CudaGraphManager._init_candidates(graphs)
# The warm-up has `max_num_seqs` tokens, and `execute_model` builds it from its graph.
[graph] = graphs._candidates[REQUESTS, 0]
buffers = InputBuffers(REQUESTS, BUDGET, torch.device("cpu"))
batch = InputBatch.make_dummy(graph.num_reqs, graph.num_tokens, buffers)

drafter = MagicMock(
    context_kv_only=False,
    pcp_manager=None,
    num_query_per_req=QUERIES,
    max_num_tokens=BUDGET,
    max_model_len=BUDGET,
    draft_kv_cache_group_id=0,
    draft_kv_cache_group_ids=[0],
)
with (
    patch.object(dflash, "prepare_dflash_inputs", side_effect=StopIteration) as kernel,
    suppress(StopIteration),
):
    dflash.DFlashSpeculator.propose(drafter, batch, {"layer": None}, *[None] * 9, dummy_run=True)
rows = kernel.call_args.args[-1] * QUERIES
print(f"The kernel is to write {rows} queries into buffers of {len(buffers.input_ids)}.")
assert rows > len(buffers.input_ids), "The queries fit."
