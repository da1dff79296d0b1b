"""What the runner prepares before a forward pass: input ids, positions and the rows of logits."""

import numpy as np

from pagedcheck.kernels.differential import Buffers, expect
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find, takes
from pagedcheck.reference.kernels import inputs as reference
from pagedcheck.reference.kernels.arrays import junk
from pagedcheck.reference.kernels.step import StepInputs

FILES = ("worker/gpu/input_batch.py",)
_GATHER = "worker.gpu.spec_decode.rejection_sampler:gather_draft_sampled"
family = Family(files=FILES)


@family.step_test("prefill-inputs")
def prefill_inputs(step: StepInputs, rig: Rig) -> None:
    reads_ahead = takes(find("worker.gpu.states:RequestState"), "num_prefill_lookahead")
    ahead = junk(step.max_drafts, step.num_slots) if reads_ahead else junk(step.num_slots)
    want = Buffers(
        rig,
        input_ids=junk(step.num_tokens + step.batch.padding),
        next_prefill_tokens=ahead,
        **step.named(
            "idx_mapping", "query_start_loc", "all_token_ids", "prefill_len", "num_computed_tokens"
        ),
    )
    find("worker.gpu.input_batch:prepare_prefill_inputs")(**want.tensors)
    reference.prefill_inputs(step, want, reads_ahead)
    want.compare()


@family.step_test("positions")
def positions(step: StepInputs, rig: Rig) -> None:
    want = Buffers(
        rig,
        **step.named("idx_mapping", "query_start_loc", "num_computed_tokens"),
        pos=junk(step.num_tokens + step.batch.padding, dtype=np.int64),
        seq_lens=junk(step.num_slots),
    )
    find("worker.gpu.input_batch:prepare_pos_seq_lens")(**want.tensors)
    reference.positions(step, want)
    want.compare()


@family.step_test("sampled-and-drafts")
def sampled_and_drafts(step: StepInputs, rig: Rig) -> None:
    want = Buffers(
        rig,
        input_ids=junk(step.num_tokens + step.batch.padding),
        idx_mapping=step.idx_mapping,
        last_sampled_tokens=step.some_tokens(step.num_slots, 1, dtype=np.int64),
        **step.named("query_start_loc", "seq_lens", "prefill_len"),
        draft_tokens=step.some_tokens(step.num_slots, step.max_drafts, dtype=np.int64),
        cu_num_logits=step.cu_num_logits,
    )
    combine = find("worker.gpu.input_batch:combine_sampled_and_draft_tokens")
    logits_indices = combine(**want.tensors, num_logits=step.num_logits)
    reference.sampled_and_drafts(step, want)
    want.compare()
    expect("logits_indices", logits_indices, step.logits_indices)


@family.step_test("expand-mapping", feature="spec")
def expand_mapping(step: StepInputs, rig: Rig) -> None:
    slots, places = find("worker.gpu.input_batch:expand_idx_mapping")(
        idx_mapping=rig.tensor(step.idx_mapping),
        total_num_logits=step.num_logits,
        cu_num_logits=rig.tensor(step.cu_num_logits),
        max_expand_len=1 + step.max_drafts,
    )
    expect("expanded_idx_mapping", slots, step.expanded_idx_mapping)
    expect("expanded_local_pos", places, step.expanded_local_pos)


@family.step_test(
    "gather-drafts",
    files=("worker/gpu/spec_decode/rejection_sampler.py",),
    only_with=_GATHER,
    feature="spec",
)
def gather_drafts(step: StepInputs, rig: Rig) -> None:
    """What the sampler verifies. The draft rows of a padded request are placeholders (B1)."""
    input_ids = step.some_tokens(step.num_tokens)
    expanded = "expanded_idx_mapping", "expanded_local_pos"
    arrays = step.named("positions", "logits_indices", *expanded, "prefill_len")
    drafts, where = find(_GATHER)(input_ids=rig.tensor(input_ids), **rig.tensors(arrays))
    expect("drafts", drafts, step.with_placeholders(input_ids)[step.logits_indices])
    expect("positions", where, step.positions[step.logits_indices])
