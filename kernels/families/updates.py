"""What the runner records once a step has sampled."""

import numpy as np

from pagedcheck.kernels import strategies
from pagedcheck.kernels.differential import Buffers, KernelTest, expect, junk
from pagedcheck.kernels.families.inputs import FILES
from pagedcheck.kernels.rig import Rig, find, if_taken
from pagedcheck.kernels.step import VOCABULARY, StepInputs
from pagedcheck.spec import rules
from pagedcheck.spec.kernel_cases import InputBatch


def rejected_counts(batch: InputBatch, rig: Rig) -> None:
    """The sampler counts a token for an unfinished prefill too, which is taken back here."""
    step = StepInputs(batch)
    sampled, rejected = find("worker.gpu.input_batch:get_num_sampled_and_rejected")(
        num_sampled=rig.tensor(step.each(lambda request: 1 + request.accepted)),
        seq_lens=rig.tensor(step.seq_lens),
        cu_num_logits=rig.tensor(step.cu_num_logits),
        idx_mapping=rig.tensor(step.idx_mapping),
        prefill_len=rig.tensor(step.by_slot(lambda request: request.prefill_len)),
    )
    expect("num_sampled", sampled, step.each(lambda request: request.sampled))
    expect("num_rejected", rejected, step.each(lambda request: request.rejected))


def post_update(batch: InputBatch, rig: Rig) -> None:
    step, update = StepInputs(batch), find("worker.gpu.input_batch:post_update")
    # A negative row belongs to a request that left while the step was in the pipeline.
    stays = step.random.random(step.num_requests) > 0.15
    drafts = if_taken(
        update,
        draft_tokens=step.some_tokens(step.num_requests, step.max_drafts, dtype=np.int64),
        draft_tokens_out=junk(step.num_slots, step.max_drafts, dtype=np.int64),
    )
    want = Buffers(
        rig,
        idx_mapping=np.where(stays, step.idx_mapping, -1).astype(np.int32),
        num_computed_tokens=step.by_slot(lambda request: request.computed),
        last_sampled_tokens=junk(step.num_slots, 1, dtype=np.int64),
        output_bin_counts=step.some_tokens(step.num_slots, VOCABULARY),
        sampled_tokens=step.sampled_tokens().astype(np.int64),
        num_sampled=step.each(lambda request: request.sampled),
        num_rejected=step.each(lambda request: request.rejected),
        query_start_loc=step.query_start_loc,
        all_token_ids=step.all_token_ids,
        total_len=step.by_slot(lambda request: request.known),
        **drafts,
    )
    update(**want.tensors)
    for number, request, _, _ in step:
        if not stays[number]:
            continue
        slot, new = request.slot, want.sampled_tokens[number, : request.sampled]
        computed = rules.computed_after_verify(request.end, request.drafts, 1 + request.accepted)
        want.num_computed_tokens[slot] = computed
        want.all_token_ids[slot, request.known : request.known + len(new)] = new
        want.total_len[slot] += len(new)
        np.add.at(want.output_bin_counts[slot], new, 1)
        if request.sampled:
            want.last_sampled_tokens[slot] = new[-1]
        if drafts:
            want.draft_tokens_out[slot] = want.draft_tokens[number]
    want.compare()


def advance_computed(batch: InputBatch, rig: Rig) -> None:
    """A pipeline stage that does not sample takes every scheduled token as computed."""
    step = StepInputs(batch)
    want = Buffers(
        rig,
        idx_mapping=step.idx_mapping,
        num_computed_tokens=step.by_slot(lambda request: request.computed),
        query_start_loc=step.query_start_loc,
    )
    find("worker.gpu.input_batch:post_update_num_computed_tokens")(**want.tensors)
    want.num_computed_tokens[step.idx_mapping] = step.seq_lens
    want.compare()


_BATCHES = strategies.batches(max_groups=1)
TESTS = (
    KernelTest("rejected-counts", rejected_counts, InputBatch, FILES, _BATCHES),
    KernelTest("post-update", post_update, InputBatch, FILES, _BATCHES),
    KernelTest("advance-computed", advance_computed, InputBatch, FILES, _BATCHES),
)
