"""The kernels that find and move recurrent states."""

import sys
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

from pagedcheck.kernels import strategies
from pagedcheck.kernels.differential import Buffers, expect
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find, has
from pagedcheck.reference.kernels import mamba as reference
from pagedcheck.reference.kernels.arrays import Array, ints, junk
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.spec import rules
from pagedcheck.spec.kernel_cases import States

FILES = ("worker/mamba_utils.py",)
_CONTEXT = "worker.mamba_utils:MambaSpecDecodeGPUContext"
_ADVANCE_KERNEL = "worker.mamba_utils:preprocess_mamba_align_fused_kernel"
_LAYOUT = "is_conv_state_dim_first"
_CONVOLUTION = 3
family = Family(takes=States, files=FILES, cases=strategies.states(), feature="mamba")


class MambaStates(reference.Layers):
    """The reference's states, and the same as tensors."""

    def __init__(self, case: States, rig: Rig) -> None:
        self.case, self.rig = case, rig
        self.channels_first = case.channels_first and has(f"worker.mamba_utils:{_LAYOUT}")
        self.step = step = StepInputs(case.batch)
        self.width = _CONVOLUTION + step.max_drafts
        groups, rows = len(case.batch.groups), step.num_requests
        # Room for the drafts of this step and of the next.
        entries = max(self.running(r) for r in step.requests) + 2 * (1 + step.max_drafts)
        self.tables = 1 + step.random.permutation(groups * rows * entries).reshape(groups, rows, -1)
        # Releases differ in whether these tables are in batch order or in slot order. With the
        # slots moved past the batch, each table can lie in both places.
        self.slots = rows + step.idx_mapping
        self.num_slots = rows + step.num_slots
        by_row = junk(groups, self.num_slots, entries)
        by_row[:, :rows] = by_row[:, self.slots] = self.tables
        self.table_tensors = [rig.tensor(table) for table in by_row]

        def noise(*shape: int) -> Array:
            bits = np.int16 if case.half else np.int32
            return step.random.integers(0, 2**15, (1 + self.tables.size, *shape), bits)

        self.convolution = [noise(self.width, case.channels) for _ in range(groups)]
        self.temporal = [noise(case.state_size) for _ in range(groups)]
        self.tensors = [rig.tensor(state) for state in self._states()]

    def _states(self) -> list[Array]:
        """As they lie in memory."""
        turned = [c.swapaxes(1, 2) if self.channels_first else c for c in self.convolution]
        return [state for pair in zip(turned, self.temporal, strict=True) for state in pair]

    def by_slot(self, values: Any) -> Array:
        array = junk(self.num_slots)
        array[self.slots] = values
        return array

    def compare(self) -> None:
        for tensor, state in zip(self.tensors, self._states(), strict=True):
            expect("convolution state" if state.ndim == 3 else "temporal state", tensor, state)

    def call(self, method: str, **arguments: Any) -> SimpleNamespace:
        """Call a method of vLLM's context, on a stand-in that describes these layers."""
        rig, case, groups = self.rig, self.case, len(self.tables)
        size, first = self.tensors[0].element_size(), self.channels_first

        def each_group(convolution: int, temporal: int, dtype: type = np.int32) -> Any:
            return rig.tensor(ints([convolution, temporal] * groups, dtype))

        tables = rig.addresses("block table", self.table_tensors)
        strides = [tensor.stride(0) * size for tensor in self.tensors]
        aligned = junk(groups, self.num_slots, 1 + self.step.max_drafts)
        context = SimpleNamespace(
            is_initialized=True,
            replayssm=None,
            block_size=self.block_size,
            num_groups=groups,
            num_layers=groups,
            num_state_types=2,
            num_states=2 * groups,
            block_table_ptrs=tables,
            aligned_index_block_table_ptrs=tables,
            block_table_stride_req=self.tables.shape[2],
            state_base_addrs=rig.addresses("state", self.tensors),
            state_block_strides=rig.tensor(ints(strides, np.int64)),
            state_elem_sizes=each_group(size, size),
            state_inner_sizes=each_group(1 if first else case.channels, case.state_size, np.int64),
            state_conv_widths=each_group(self.width, 0),
            state_group_indices=rig.tensor(ints(np.arange(2 * groups) // 2)),
            state_dim_row_count=each_group(case.channels * first, 0),
            state_dim_row_stride=each_group(self.width * size * first, 0, np.int64),
            num_accepted_tokens_out=rig.tensor(junk(self.num_slots)),
            num_accepted_tokens_snapshot=rig.tensor(junk(self.num_slots)),
            aligned_state_indices=rig.tensor(aligned),
        )
        function = find(f"{_CONTEXT}.{method}")
        with patch.object(sys.modules[function.__module__], _LAYOUT, lambda: first, create=True):
            function(context, num_reqs=self.step.num_requests, **arguments)
        return context


@family.test(
    "mamba-state-blocks", examples=40, only_with=f"{_CONTEXT}.compute_aligned_state_indices"
)
def state_blocks(case: States, rig: Rig) -> None:
    layers = MambaStates(case, rig)
    # The wrapper asserts that this lies on a GPU.
    on_gpu = type("OnGpu", (rig.torch.Tensor,), {"is_cuda": True})
    seq_lens = rig.tensor(layers.step.seq_lens).as_subclass(on_gpu)
    context = layers.call("compute_aligned_state_indices", seq_lens=seq_lens)
    expected = junk(*context.aligned_state_indices.shape)
    layers.state_blocks(expected)
    expect("state blocks", context.aligned_state_indices, expected)


def _next_step(layers: MambaStates) -> tuple[Array, Array, Array]:
    """For a step after the case's: its lengths, and the running entries before and in it.
    A request that is new by then has the entry -1.
    """
    step = layers.step
    lengths = ints(step.random.integers(1, 2 + step.max_drafts, step.num_requests))
    before = np.where(step.random.random(step.num_requests) < 0.15, -1, step.each(layers.running))
    ends = step.each(lambda request: request.end - request.rejected) + lengths
    return lengths, ints(before), ints([rules.state_index(n, layers.block_size) for n in ends])


@family.test("mamba-advance", examples=60, only_with=_ADVANCE_KERNEL)
def advance(case: States, rig: Rig) -> None:
    layers = MambaStates(case, rig)
    step, slots = layers.step, layers.slots
    lengths, before, after = _next_step(layers)
    want = Buffers(
        rig,
        idx_mapping_ptr=slots,
        state_idx_ptr=layers.by_slot(before),
        num_computed_tokens_ptr=layers.by_slot(step.each(lambda r: r.end - r.rejected)),
        query_start_loc_ptr=ints([0, *np.cumsum(lengths)]),
        num_accepted_tokens_ptr=layers.by_slot(step.each(lambda request: 1 + request.accepted)),
        src_col_ptr=junk(layers.num_slots),
        src_off_ptr=junk(layers.num_slots),
    )
    find(_ADVANCE_KERNEL)[(rules.blocks_for(step.num_requests, 2),)](
        **want.tensors, num_reqs=step.num_requests, BLOCK_SIZE=2, MAMBA_BLOCK_SIZE=layers.block_size
    )
    layers.advance(want, slots, before, after)
    want.compare()


@family.test("mamba-precopy", examples=30, only_with=f"{_CONTEXT}.run_fused_precopy")
def precopy(case: States, rig: Rig) -> None:
    layers = MambaStates(case, rig)
    _, before, after = _next_step(layers)
    accepted = layers.step.each(lambda request: request.accepted)
    layers.call(
        "run_fused_precopy",
        state_idx_gpu=rig.tensor(layers.by_slot(after)),
        src_col_gpu=rig.tensor(layers.by_slot(before)),
        token_bias_gpu=rig.tensor(layers.by_slot(accepted)),
        idx_mapping=rig.tensor(layers.slots),
    )
    layers.precopy(before, after)
    layers.compare()


@family.test("mamba-checkpoint", examples=80, only_with=f"{_CONTEXT}.run_fused_postprocess_align")
def checkpoint(case: States, rig: Rig) -> None:
    layers = MambaStates(case, rig)
    step = layers.step
    want = Buffers(
        rig,
        num_accepted_tokens_gpu=layers.by_slot(step.each(lambda request: 1 + request.accepted)),
        state_idx_gpu=layers.by_slot(step.each(layers.running)),
        new_num_computed_tokens_gpu=layers.by_slot(step.each(lambda r: r.end - r.rejected)),
        idx_mapping=layers.slots,
    )
    layers.call("run_fused_postprocess_align", **want.tensors)
    want.num_accepted_tokens_gpu[layers.slots] = layers.checkpoint()
    layers.compare()
    want.compare()


@family.test("v1-mamba-checkpoint", examples=60, only_with=f"{_CONTEXT}.run_fused_postprocess")
def v1_checkpoint(case: States, rig: Rig) -> None:
    layers = MambaStates(case, rig)
    step = layers.step
    context = layers.call(
        "run_fused_postprocess",
        num_accepted_tokens_gpu=rig.tensor(step.each(lambda request: 1 + request.accepted)),
        mamba_state_idx_gpu=rig.tensor(step.each(layers.running)),
        num_scheduled_tokens_gpu=rig.tensor(step.each(lambda request: request.rows)),
        num_computed_tokens_gpu=rig.tensor(step.each(lambda request: request.computed)),
        num_draft_tokens_gpu=rig.tensor(step.each(lambda request: request.drafts)),
    )
    counts = layers.checkpoint()
    layers.compare()
    expect("accepted counts", context.num_accepted_tokens_out[: step.num_requests], counts)
