"""Block tables: the gather into batch order, and slot mappings."""

import numpy as np

from pagedcheck.reference.kernels.arrays import Array, ints, padded
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.spec import rules
from pagedcheck.spec.config import CacheGroup
from pagedcheck.spec.kernel_cases import PAD_SLOT


def reach(group: CacheGroup) -> int:
    """How far back a sliding window reads. 0 for any other group."""
    return group.window - 1 if group.kind == "sliding-window" else 0


def gather(step: StepInputs, number: int, into: Array, hides_released: bool) -> None:
    """A group's tables in batch order, and empty rows for padding. What lies past a table's end
    stays as it was.
    """
    group = step.batch.groups[number]
    into[step.num_requests :] = 0
    for row, table in zip(step, step.tables[number], strict=True):
        into[row.number, : len(table)] = table
        if hides_released and reach(group):
            into[row.number, : group.first_block(row.request.computed)] = 0


def slot_mapping(step: StepInputs, number: int, shards: int = 1) -> Array:
    """For a group. With several shards, each rank packs the stripes that are its own."""
    batch, slots = step.batch, []
    size, stripe = batch.groups[number].block_size, batch.stripe
    for request, table in zip(step.requests, step.tables[number], strict=True):
        for position in range(request.computed, request.end):
            turn, rank = divmod(position // stripe, shards)
            local = turn * stripe + position % stripe
            slot = rules.slot_of(table[rules.table_index(local, size)], local, size)
            slots.append(slot if shards == 1 or rank == batch.rank else PAD_SLOT)
    return padded(ints(slots, np.int64), step.num_tokens + batch.padding, PAD_SLOT)
