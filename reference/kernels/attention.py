"""Attention, and the writes to its pool."""

import math

import numpy as np

from pagedcheck.reference.kernels.arrays import Array
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.spec.config import CacheGroup
from pagedcheck.spec.kernel_cases import PAD_SLOT


def dense_attention(queries: Array, kv: Array, group: CacheGroup, softcap: float = 0) -> Array:
    """`kv` is [position, key or value, head, channel]. The queries are its last positions."""
    kv = np.repeat(kv.astype(np.float64), queries.shape[1] // kv.shape[2], axis=2)
    outputs = []
    for position, query in enumerate(queries, len(kv) - len(queries)):
        keys, values = kv[group.first_read(position) : position + 1].swapaxes(0, 1)
        scores = np.einsum("hc,phc->hp", query, keys) / math.sqrt(query.shape[1])
        weights = np.exp(softcap * np.tanh(scores / softcap) if softcap else scores)
        outputs.append(np.einsum("hp,phc->hc", weights / weights.sum(1, keepdims=True), values))
    return np.stack(outputs)


def paged_attention(
    step: StepInputs, number: int, queries: Array, pool: Array, softcap: float = 0
) -> Array:
    """For a group, whose `pool` is [block, key or value, offset, head, channel]."""
    outputs = []
    for (_, request, tokens, _), table in zip(step, step.tables[number], strict=True):
        kv = np.concatenate(pool[table].swapaxes(1, 2))[: request.end]
        outputs.append(dense_attention(queries[tokens], kv, step.batch.groups[number], softcap))
    return np.concatenate(outputs)


def write_kv(pool: Array, slots: Array, kv: Array) -> None:
    real, size = slots != PAD_SLOT, pool.shape[2]
    pool[slots[real] // size, :, slots[real] % size] = kv[real]


def zero_blocks(pool: Array, blocks: list[int]) -> None:
    pool[blocks] = 0


def copy_blocks(pool: Array, sources: list[int], targets: list[int]) -> None:
    """All at once, so a block may be both."""
    pool[targets] = pool[sources]
