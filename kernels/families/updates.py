"""What the runner records once a step has sampled."""

import numpy as np

from pagedcheck.kernels.differential import Buffers, expect
from pagedcheck.kernels.families.inputs import FILES
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find, if_taken
from pagedcheck.reference.kernels import updates as reference
from pagedcheck.reference.kernels.arrays import junk
from pagedcheck.reference.kernels.step import VOCABULARY, StepInputs

family = Family(files=FILES)


@family.step_test("rejected-counts")
def rejected_counts(step: StepInputs, rig: Rig) -> None:
    """The sampler counts a token for an unfinished prefill too, which is taken back here."""
    sampled, rejected = find("worker.gpu.input_batch:get_num_sampled_and_rejected")(
        num_sampled=rig.tensor(step.each(lambda request: 1 + request.accepted)),
        **rig.tensors(step.named("seq_lens", "cu_num_logits", "idx_mapping", "prefill_len")),
    )
    expect("num_sampled", sampled, step.num_sampled)
    expect("num_rejected", rejected, step.num_rejected)


@family.step_test("post-update")
def post_update(step: StepInputs, rig: Rig) -> None:
    update = find("worker.gpu.input_batch:post_update")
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
        num_computed_tokens=step.num_computed_tokens,
        last_sampled_tokens=junk(step.num_slots, 1, dtype=np.int64),
        output_bin_counts=step.some_tokens(step.num_slots, VOCABULARY),
        sampled_tokens=step.sampled_tokens().astype(np.int64),
        **step.named("num_sampled", "num_rejected", "query_start_loc", "all_token_ids"),
        total_len=step.by_slot(lambda request: request.known),
        **drafts,
    )
    update(**want.tensors)
    reference.post_update(step, want, bool(drafts))
    want.compare()


@family.step_test("advance-computed")
def advance_computed(step: StepInputs, rig: Rig) -> None:
    want = Buffers(rig, **step.named("idx_mapping", "num_computed_tokens", "query_start_loc"))
    find("worker.gpu.input_batch:post_update_num_computed_tokens")(**want.tensors)
    reference.advance_computed(step, want)
    want.compare()
