"""Zeroing and copying whole blocks of the pool."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from pagedcheck.kernels import strategies
from pagedcheck.kernels.differential import expect
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find, if_taken, takes
from pagedcheck.reference.kernels import attention as reference
from pagedcheck.reference.kernels.arrays import Array
from pagedcheck.spec import rules
from pagedcheck.spec.kernel_cases import Pages

FILES = ("worker/utils.py",)
COPY_KERNEL = "worker.utils:_copy_runs_kernel"
_COPY_TILE = 4096
family = Family(takes=Pages, files=FILES)


def _layers(case: Pages, rig: Rig) -> tuple[Array, list[Any]]:
    """The reference's [layer, block, split, head, word], and a tensor for each layer whose first
    dimension counts kernel blocks.
    """
    shape = case.layers, max(case.blocks) + 1, case.splits, case.heads, case.page
    pool = np.random.default_rng(case.seed).integers(1, 2**31, shape, np.int32)
    layers = pool.reshape(case.layers, -1, case.heads, case.page)
    if case.heads_first:
        tensors = [rig.tensor(layer.swapaxes(0, 1)).transpose(0, 1) for layer in layers]
    else:
        tensors = [rig.tensor(layer) for layer in layers]
    rig.reaches("layer", tensors)
    return pool, tensors


def _compare(tensors: list[Any], pool: Array) -> None:
    for tensor, layer in zip(tensors, pool, strict=True):
        expect("pool", tensor.reshape(layer.shape), layer)


def zero(
    rig: Rig, tensors: list[Any], blocks: list[int], splits: int = 1, heads_first: bool = False
) -> None:
    """Each tensor is a layer's [kernel block, head, word]."""
    zeroer, (kernel_blocks, heads, _) = find("worker.utils:KVBlockZeroer"), tensors[0].shape
    # Some releases take the layout as it lies in memory, and ask the backend where blocks are.
    block_dim = int(heads_first and takes(zeroer, "cache_dtype"))
    layers = {
        str(number): SimpleNamespace(kv_cache=tensor.transpose(0, block_dim))
        for number, tensor in enumerate(tensors)
    }
    spec = find("kv_cache_interface:FullAttentionSpec", "kv_cache_interface:AttentionSpec")(
        block_size=splits, num_kv_heads=heads, head_size=1, dtype=rig.torch.float32
    )
    group = SimpleNamespace(
        kv_cache_spec=spec,
        kv_cache_group_id=0,
        layer_names=list(layers),
        kernel_block_stride=None,
        backend=SimpleNamespace(get_kv_cache_block_dim=lambda *_, **__: block_dim),
    )
    num_blocks = kernel_blocks // splits
    zeroer(
        device=rig.device,
        attn_groups_iter=[group],
        kernel_block_sizes=[1],
        static_forward_context=layers,
        **if_taken(zeroer, num_blocks=num_blocks, pin_memory=False, cache_dtype="auto"),
    ).zero_block_ids(blocks)


def copy(rig: Rig, tensors: list[Any], pairs: Array) -> None:
    """vLLM's wrapper skips the kernel on a CPU, so this plans the runs with it and launches."""
    plan = find("worker.utils:_block_copy_runs")
    runs = np.concatenate([plan(tensor, pairs) for tensor in tensors], axis=1)
    word = 4 if (runs % 8).any() else 8
    runs[2] //= word
    grid = runs.shape[1], rules.blocks_for(int(runs[2].max()), _COPY_TILE)
    find(COPY_KERNEL)[grid](
        runs_ptr=rig.tensor(runs),
        num_runs=runs.shape[1],
        WORD=getattr(find("worker.utils:tl"), f"int{8 * word}"),
        BLOCK=_COPY_TILE,
    )


@family.test("zero-blocks", cases=strategies.pages(1024), examples=60)
def zero_blocks(case: Pages, rig: Rig) -> None:
    pool, tensors = _layers(case, rig)
    zero(rig, tensors, list(case.blocks), case.splits, case.heads_first)
    for layer in pool:
        reference.zero_blocks(layer, list(case.blocks))
    _compare(tensors, pool)


@family.test("copy-blocks", cases=strategies.pages(3072), only_with=COPY_KERNEL)
def copy_blocks(case: Pages, rig: Rig) -> None:
    pool, tensors = _layers(case, rig)
    pairs = np.array(case.blocks[: len(case.blocks) // 2 * 2], np.int64).reshape(2, -1)
    if pairs.size:
        copy(rig, [tensor.unflatten(0, (-1, case.splits)) for tensor in tensors], pairs)
    for layer in pool:
        reference.copy_blocks(layer, *pairs.tolist())
    _compare(tensors, pool)
