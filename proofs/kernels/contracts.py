"""For each integer kernel: what its caller guarantees, and what a program must store."""

from collections.abc import Callable
from typing import NamedTuple

import z3

from pagedcheck.kernels.ir.signature import Signature
from pagedcheck.proofs.kernels.launch import (
    MAX_ELEMENTS,
    ExpectedStores,
    Pointer,
    SymbolicLaunch,
    Tensor,
    Term,
    by_rule,
    within,
)
from pagedcheck.spec import rules
from pagedcheck.spec.kernel_cases import PAD_SLOT
from pagedcheck.spec.layout import NULL_BLOCK


def _positive(launch: SymbolicLaunch, name: str, size: Term, text: str) -> Tensor:
    tensor = launch.tensor(name, size)
    launch.assume_each(text, tensor, lambda value, _: within(value, 1, MAX_ELEMENTS + 1))
    return tensor


def slot_mappings(launch: SymbolicLaunch) -> ExpectedStores:
    """Program (group, request) maps that request's tokens. One more program pads the rest."""
    group, request = launch.program
    groups, requests, rows, tokens, context = map(
        launch.size, ("groups", "requests", "rows", "tokens", "max_model_len")
    )
    launch.grid = [groups, requests + 1]
    launch.assume("There is no context parallelism (CP_SIZE is 1).")
    room, stride = launch.scalar("max_num_tokens"), launch.scalar("slot_mappings_stride")
    launch.assume("The batch fits in a row of slots.", tokens <= room, room <= stride)
    slots = launch.tensor("slot_mappings_ptr", groups * stride)

    # Releases that can turn a group's mapping off are those that know dummy requests.
    can_skip = "slot_mapping_enabled" in launch.signature.types
    enabled = launch.tensor("slot_mapping_enabled", groups)[group] != 0 if can_skip else True
    row_of = launch.tensor("idx_mapping", requests)
    launch.assume_each(
        f"Each request has a row of the tables{', or -1 if it is a dummy' * can_skip}.",
        row_of,
        lambda row, _: within(row, -1 if can_skip else 0, rows),
    )
    starts = launch.tensor("query_start_loc", requests + 1)
    launch.assume_each(
        "Queries start and end inside the batch.", starts, lambda at, _: within(at, 0, tokens + 1)
    )
    positions = launch.tensor("pos", tokens)
    launch.assume_each(
        "Positions are from 0 to below max_model_len.",
        positions,
        lambda position, _: within(position, 0, context),
    )
    widths = _positive(launch, "block_table_strides", groups, "Tables are 1 to 2^30 entries wide.")
    sizes = _positive(launch, "block_sizes", groups, "Block sizes are from 1 to 2^30.")
    width, size = widths[group], sizes[group]
    launch.assume(
        "A table that maps slots spans max_model_len.", z3.Implies(enabled, context <= width * size)
    )
    tables = launch.pointed_to("block_table_ptrs", groups, lambda which: rows * widths[which])
    launch.assume_each(
        "Block ids are not negative, and (block id + 1) * block size is at most 2^31.",
        tables,
        lambda block, which: z3.And(block >= 0, block * sizes[which] + sizes[which] <= 2**31),
    )

    pads, row = request == requests, row_of[request]

    def slot(token: Term) -> Term:
        block = tables.read(group, row * width + by_rule(rules.table_index, positions[token], size))
        mapped = by_rule(rules.slot_of, block, positions[token], size)
        return z3.If(z3.And(z3.Not(pads), enabled, row >= 0), mapped, PAD_SLOT)

    end = z3.If(pads, room, starts[request + 1])
    return ExpectedStores(Pointer(slots, group * stride), starts[request], end, slot)


def gather(launch: SymbolicLaunch) -> ExpectedStores:
    """Program (group, request) copies that request's table. Rows past the batch are zeroed."""
    group, request = launch.program
    groups, padded, rows = map(launch.size, ("groups", "padded_requests", "rows"))
    launch.grid = [groups, padded]
    requests, stride = launch.scalar("num_reqs"), launch.scalar("num_blocks_stride")
    launch.assume("The padded batch fits in the tables.", padded <= rows, rows <= stride)
    row_of = launch.tensor("batch_idx_to_req_idx", requests)
    launch.assume_each(
        "Each request has a row of the tables.", row_of, lambda row, _: within(row, 0, rows)
    )
    widths = _positive(launch, "block_table_strides", groups, "Tables are 1 to 2^30 entries wide.")
    source, target = (
        launch.pointed_to(name, groups, lambda which: rows * widths[which])
        for name in ("src_block_table_ptrs", "dst_block_table_ptrs")
    )
    is_real, row, width = request < requests, row_of[request], widths[group]
    length = launch.tensor("num_blocks_ptr", groups * stride)[group * stride + row]
    launch.assume("A request's blocks fit in its row.", z3.Implies(is_real, length <= width))

    first_needed = z3.IntVal(0)
    if launch.signature.constants.get("MASK_SLIDING_WINDOW"):
        sizes = _positive(launch, "block_sizes_ptr", groups, "Block sizes are from 1 to 2^30.")
        reaches = launch.tensor("sliding_window_reach_ptr", groups)
        computed = launch.tensor("num_computed_tokens_ptr", rows)
        launch.assume_each("No window's reach is negative.", reaches, lambda reach, _: reach >= 0)
        launch.assume_each("No token count is negative.", computed, lambda count, _: count >= 0)
        start = by_rule(rules.window_start, computed[row], reaches[group] + 1)
        first_needed = z3.If(reaches[group] > 0, by_rule(rules.table_index, start, sizes[group]), 0)

    def block(entry: Term) -> Term:
        is_needed = z3.And(is_real, entry >= first_needed)
        return z3.If(is_needed, source.read(group, row * width + entry), NULL_BLOCK)

    return ExpectedStores(
        Pointer(target, request * width, group), 0, z3.If(is_real, length, width), block
    )


def staged_writes(launch: SymbolicLaunch) -> ExpectedStores:
    """The programs (write, any) copy that write's values into its row."""
    write = launch.program[0]
    writes, rows, values = map(launch.size, ("writes", "rows", "values"))
    ends = launch.tensor("write_cu_lens_ptr", writes)
    first = z3.If(write > 0, ends[write - 1], 0)
    length = ends[write] - first
    launch.assume(
        "The cumulative lengths rise from 0 and stay within the values.",
        first >= 0,
        length >= 0,
        ends[write] <= values,
    )
    in_chunks = launch.signature.axes > 1
    launch.grid = [writes, launch.size("chunks") if in_chunks else z3.IntVal(1)]
    if in_chunks:
        span = launch.grid[1] * launch.constant("BLOCK_SIZE")
        text = "The grid's chunks cover each write, and at most 2^30 elements."
        launch.assume(text, length <= span, span <= MAX_ELEMENTS)

    if launch.signature.constants.get("MULTI_GROUP"):
        groups = launch.size("groups")
        which = launch.tensor("write_group_ids_ptr", writes)[write]
        launch.assume("Each write names one of the groups.", within(which, 0, groups))
        widths = _positive(launch, "output_stride", groups, "Rows are 1 to 2^30 elements wide.")
        output = launch.pointed_to("output_ptr", groups, lambda which: rows * widths[which])
        width = widths[which]
    else:
        which, width = z3.IntVal(0), launch.scalar("output_stride")
        output = launch.tensor("output_ptr", rows * width)
    row = launch.tensor("write_indices_ptr", writes)[write]
    start = launch.tensor("write_starts_ptr", writes)[write]
    launch.assume(
        "Each write lies inside a row.", within(row, 0, rows), start >= 0, start + length <= width
    )
    contents = launch.tensor("write_contents_ptr", values)
    return ExpectedStores(
        Pointer(output, row * width + start, which),
        0,
        length,
        lambda index: contents[first + index],
        shared_along=1 if in_chunks else None,
    )


class Contract(NamedTuple):
    name: str
    kernel: str
    state: Callable[[SymbolicLaunch], ExpectedStores]
    switch: str = ""
    """A constant that selects between two bodies. Where the kernel has it, both are proved."""

    def covers(self, signature: Signature) -> bool:
        return signature.name == self.kernel and signature.constants.get("CP_SIZE", 1) == 1


CONTRACTS = (
    Contract("slot-mappings", "_compute_slot_mappings_kernel", slot_mappings),
    Contract("gather-tables", "_gather_block_tables_kernel", gather, "MASK_SLIDING_WINDOW"),
    Contract("staged-writes", "_apply_write_kernel", staged_writes, "MULTI_GROUP"),
)
