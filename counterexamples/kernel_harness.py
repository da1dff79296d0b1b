"""Runs a vLLM's Triton kernels in the interpreter, for the `confirm.py` scripts of kernel defects.

    PYTHONPATH=<folder that holds vllm/>:counterexamples python counterexamples/<defect>/confirm.py

Use the release that the defect's README names. A script exits with 0 if the defect is there.
"""

import importlib.metadata
import logging
import math
import mmap
import os

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")
logging.disable(logging.CRITICAL)
# Unless it looks like an installed GPU build, vLLM turns Triton off.
_version = importlib.metadata.version
importlib.metadata.version = lambda name: "0" if name == "vllm" else _version(name)

import torch
import triton.language as tl
import vllm.platforms
from triton.language.extra import libdevice
from vllm.platforms.interface import UnspecifiedPlatform

vllm.platforms._current_platform = UnspecifiedPlatform()
libdevice.log1p = lambda x: tl.log(1 + x)  # The interpreter has none.


def i32(*values):
    return torch.tensor(values, dtype=torch.int32)


def i64(*values):
    return torch.tensor(values, dtype=torch.int64)


def large_cache(*shape):
    """A float16 cache of zeros, and the 2^31 elements before it. Only writes take memory."""
    no_reserve = 0x4000  # On Linux.
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve
    memory = mmap.mmap(-1, 2 * (2**31 + math.prod(shape)), flags)
    elements = torch.frombuffer(memory, dtype=torch.float16)
    return elements[2**31 :].view(shape), elements[: 2**31]


def verify(drafts, target, drafter=None, seed=0, **options):
    """The V2 rejection sampler's output for one request at temperature 1, from probabilities."""
    from vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils import rejection_sample

    rows = len(drafts) + 1
    # A row before the request's own, so that an index of -1 stays inside the allocation.
    logits = torch.tensor([target[0], *target]).log()[1:]
    sampled, count = rejection_sample(
        logits,
        None if drafter is None else torch.tensor([drafter]).log(),
        i32(0, *drafts),
        i32(0, rows),
        torch.arange(rows),
        i32(0),
        i32(*[0] * rows),
        i32(*range(rows)),
        torch.ones(1),
        i64(seed),
        len(drafts),
        **options,
    )
    return sampled[0, : count[0]].tolist()
