"""Lets vllm-ascend's offloading connector run without an NPU. See docs/plugins.md."""

from types import SimpleNamespace

import torch


class Npu:
    """Streams and events are CUDA's, which pagedcheck fakes."""

    def __getattr__(self, name):
        return getattr(torch.cuda, name)


class OnNpu(torch.Tensor):
    device = SimpleNamespace(type="npu")


def set_up(setup):
    setup.fake_module("torch_npu")
    torch.npu = Npu()

    def swap_blocks_batch(sources, targets, sizes, direction):
        setup.copy(targets.tolist(), sources.tolist(), sizes.tolist())

    torch.ops._C_ascend.swap_blocks_batch = swap_blocks_batch

    from vllm_ascend.distributed.kv_transfer.kv_pool.kv_offload.native import cpu_npu

    class Handler(cpu_npu.SingleDirectionNPUOffloadingHandler):
        """The real one asserts that the cache is on an NPU."""

        def __init__(self, npu_tensors, **rest):
            super().__init__([tensor.as_subclass(OnNpu) for tensor in npu_tensors], **rest)

    cpu_npu.SingleDirectionNPUOffloadingHandler = Handler
