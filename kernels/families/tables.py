"""Block tables: staged writes, the gather into batch order, and slot mappings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pagedcheck.kernels import strategies
from pagedcheck.kernels.differential import expect
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find, has, if_taken, takes
from pagedcheck.reference.kernels import tables as reference
from pagedcheck.reference.kernels.arrays import JUNK, junk, stacked
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.spec.config import CacheGroup
from pagedcheck.spec.kernel_cases import PAD_SLOT, Writes

FILES = ("worker/gpu/block_table.py",)
_FUSED_WRITER = "worker.gpu.buffer_utils:FusedStagedWriter"
_V1_TABLE = "worker.block_table:BlockTable"
family = Family(files=FILES)


@family.test(
    "staged-writes", takes=Writes, files=("worker/gpu/buffer_utils.py",), cases=strategies.writes()
)
def staged_writes(case: Writes, rig: Rig) -> None:
    """One tensor applies its own writes, and several share a launch where the tree can do that."""
    staged = find("worker.gpu.buffer_utils:StagedWriteTensor")
    rows = 1 + max(write.row for write in case.writes)
    width = 1 + max(write.start + write.length for write in case.writes)
    expected = [junk(rows, width + n) for n in range(1 + max(w.tensor for w in case.writes))]
    tensors = [staged(array.shape, rig.torch.int32, rig.device) for array in expected]
    random = np.random.default_rng(case.seed)
    for tensor in tensors:
        tensor.gpu.fill_(JUNK)
    for write in case.writes:
        values = random.integers(0, 2**31, write.length)
        tensors[write.tensor].stage_write(write.row, write.start, values.tolist())
        expected[write.tensor][write.row, write.start : write.start + write.length] = values
    if len(tensors) == 1 or not has(_FUSED_WRITER):
        for tensor in tensors:
            tensor.apply_write()
    else:
        writer = find(_FUSED_WRITER)(rig.device, len(case.writes))
        addresses = rig.addresses("tensor", [tensor.gpu for tensor in tensors])
        writer.apply(tensors, addresses, rig.tensor([array.shape[1] for array in expected]))
    for tensor, array in zip(tensors, expected, strict=True):
        expect("rows", tensor.gpu, array)


def block_tables(
    rig: Rig, groups: Sequence[CacheGroup], widths: list[int], rows: int, tokens: int, **more: int
) -> Any:
    """vLLM's `BlockTables`, empty."""
    kind, sizes = find("worker.gpu.block_table:BlockTables"), [g.block_size for g in groups]
    tables = kind(
        block_sizes=sizes,
        max_num_reqs=rows,
        max_num_batched_tokens=tokens,
        max_num_blocks_per_group=widths,
        device=rig.device,
        **more,
        **if_taken(
            kind,
            kernel_block_sizes=sizes,
            slot_mapping_enabled=[group.follows_tokens for group in groups],
            sliding_window_reach=[reference.reach(group) for group in groups],
        ),
    )
    rig.reaches("block table", [table.gpu for table in tables.block_tables])
    rig.reaches("gathered table", tables.input_block_tables)
    return tables


def _filled(step: StepInputs, rig: Rig, **more: int) -> Any:
    """The tables of a step, put in place without a kernel, so that a test judges only its own."""
    batch = step.batch
    widths = [max(map(len, tables)) + batch.room for tables in step.tables]
    tokens = step.num_tokens + batch.padding
    real = block_tables(rig, batch.groups, widths, step.num_slots, tokens, **more)
    for group, tables in enumerate(step.tables):
        rows = junk(step.num_slots, widths[group])
        for request, table in zip(step.requests, tables, strict=True):
            rows[request.slot, : len(table)] = table
            real.num_blocks.np[group, request.slot] = len(table)
        real.block_tables[group].gpu.copy_(rig.tensor(rows))
        real.input_block_tables[group].fill_(JUNK)
    real.num_blocks.copy_to_uva()
    real.slot_mappings.fill_(JUNK)
    return real


@family.step_test("gather-tables", cases=strategies.batches())
def gather(step: StepInputs, rig: Rig) -> None:
    real, num_rows = _filled(step, rig), step.num_requests + step.batch.padding
    computed = rig.tensor(step.num_computed_tokens)
    hides_released = if_taken(type(real).gather_block_tables, num_computed_tokens=computed)
    gathered = real.gather_block_tables(rig.tensor(step.idx_mapping), num_rows, **hides_released)
    for number, actual in enumerate(gathered):
        expected = junk(num_rows, actual.shape[1])
        reference.gather(step, number, expected, bool(hides_released))
        expect("gathered table", actual, expected)


@family.step_test("slot-mappings", cases=strategies.batches())
def slot_mappings(step: StepInputs, rig: Rig) -> None:
    batch = step.batch
    length = step.num_tokens + batch.padding
    real = _filled(step, rig, cp_size=batch.shards, cp_rank=batch.rank, cp_interleave=batch.stripe)
    actual = real.compute_slot_mappings(
        **rig.tensors(step.named("idx_mapping", "query_start_loc", "positions")),
        num_tokens_padded=length,
    )
    for number, group in enumerate(batch.groups):
        expected = reference.slot_mapping(step, number, batch.shards)
        if not group.follows_tokens and takes(type(real), "slot_mapping_enabled"):
            expected[:] = PAD_SLOT
        expect("slot mapping", actual[number], expected)


@family.step_test(
    "v1-slot-mapping",
    files=("worker/block_table.py",),
    cases=strategies.batches(),
    only_with=_V1_TABLE,
)
def v1_slot_mapping(step: StepInputs, rig: Rig) -> None:
    batch = step.batch
    kind, size = find(_V1_TABLE), batch.groups[0].block_size
    length, width = step.num_tokens + batch.padding, max(map(len, step.tables[0]))
    real = kind(
        block_size=size,
        max_num_reqs=step.num_requests,
        max_num_blocks_per_req=width,
        max_num_batched_tokens=length,
        pin_memory=False,
        device=rig.device,
        cp_kv_cache_interleave_size=batch.stripe,
        **if_taken(kind, kernel_block_size=size),
    )
    # It would read these from process groups.
    real.dcp_world_size, real.dcp_rank = batch.shards, batch.rank
    real.block_table.gpu.copy_(rig.tensor(stacked(step.tables[0], width)))
    real.slot_mapping.gpu.fill_(JUNK)
    real.compute_slot_mapping(
        num_reqs=step.num_requests, **rig.tensors(step.named("query_start_loc", "positions"))
    )
    expected = reference.slot_mapping(step, 0, batch.shards)
    expect("slot mapping", real.slot_mapping.gpu, expected)
