from unittest.mock import Mock, patch

import torch
from harness import Engine
from vllm.config import CUDAGraphMode
from vllm.v1.worker.gpu import cudagraph_utils
from vllm.v1.worker.gpu.spec_decode.autoregressive.cudagraph_utils import SpeculatorCudaGraphManager

config = Engine(method="mtp", drafts=3, max_num_seqs=2).config
config.speculative_config.num_speculative_tokens_per_batch_size = [(1, 1, 3), (2, 2, 2)]
config.compilation_config.max_cudagraph_capture_size = 8
errors = []
with (
    patch.multiple(cudagraph_utils, get_pp_group=Mock(), current_platform=Mock()),
    patch.object(cudagraph_utils.CudaGraphManager, "capture"),  # The part that needs a GPU.
):
    mode, cpu = CUDAGraphMode.FULL_DECODE_ONLY, torch.device("cpu")
    manager = SpeculatorCudaGraphManager(config, cpu, mode, {1: 2}, decode_request_sizes=[1, 2])
    for _ in range(2):
        try:
            manager.capture(*[Mock()] * 6, specialize_spec_tokens=True)
            errors.append(None)
        except TypeError as error:
            errors.append(str(error))
        manager.release_graphs()
print(f"The errors of the first capture and the second: {errors}")
assert errors[0] is None and "num_speculative_tokens" in (errors[1] or "")
