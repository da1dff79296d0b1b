"""What the runner prepares before a forward pass: input ids, positions and the rows of logits."""

import numpy as np

from pagedcheck.kernels import strategies
from pagedcheck.kernels.differential import (
    Buffers,
    KernelTest,
    expect,
    junk,
)
from pagedcheck.kernels.rig import Rig, find, takes
from pagedcheck.kernels.step import StepInputs, padded
from pagedcheck.spec.kernel_cases import InputBatch

FILES = ("worker/gpu/input_batch.py",)


def prefill_inputs(batch: InputBatch, rig: Rig) -> None:
    """A prefill's own tokens, and those after them that a drafter reads ahead."""
    step = StepInputs(batch)
    reads_ahead = takes(find("worker.gpu.states:RequestState"), "num_prefill_lookahead")
    ahead = junk(step.max_drafts, step.num_slots) if reads_ahead else junk(step.num_slots)
    want = Buffers(
        rig,
        input_ids=junk(step.num_tokens + batch.padding),
        next_prefill_tokens=ahead,
        idx_mapping=step.idx_mapping,
        query_start_loc=step.query_start_loc,
        all_token_ids=step.all_token_ids,
        prefill_len=step.by_slot(lambda request: request.prefill_len),
        num_computed_tokens=step.by_slot(lambda request: request.computed),
    )
    find("worker.gpu.input_batch:prepare_prefill_inputs")(**want.tensors)
    for _, request, tokens, _ in step:
        if request.generated:
            continue
        known = step.all_token_ids[request.slot]
        want.input_ids[tokens] = known[request.computed : request.end]
        following = known[request.end : request.prefill_len][: step.max_drafts]
        if reads_ahead:
            want.next_prefill_tokens[:, request.slot] = padded(following, step.max_drafts, 0)
        elif request.left:
            want.next_prefill_tokens[request.slot] = following[0]
    want.compare()


def positions(batch: InputBatch, rig: Rig) -> None:
    step = StepInputs(batch)
    want = Buffers(
        rig,
        idx_mapping=step.idx_mapping,
        query_start_loc=step.query_start_loc,
        num_computed_tokens=step.by_slot(lambda request: request.computed),
        pos=junk(step.num_tokens + batch.padding, dtype=np.int64),
        seq_lens=junk(step.num_slots),
    )
    find("worker.gpu.input_batch:prepare_pos_seq_lens")(**want.tensors)
    want.pos[: step.num_tokens] = step.positions
    want.seq_lens[:] = padded(step.seq_lens, step.num_slots, 0)
    want.compare()


def sampled_and_drafts(batch: InputBatch, rig: Rig) -> None:
    """A decode's input ids. A prompt token is never replaced, even where drafts follow it."""
    step = StepInputs(batch)
    want = Buffers(
        rig,
        input_ids=junk(step.num_tokens + batch.padding),
        idx_mapping=step.idx_mapping,
        last_sampled_tokens=step.some_tokens(step.num_slots, 1, dtype=np.int64),
        query_start_loc=step.query_start_loc,
        seq_lens=step.seq_lens,
        prefill_len=step.by_slot(lambda request: request.prefill_len),
        draft_tokens=step.some_tokens(step.num_slots, step.max_drafts, dtype=np.int64),
        cu_num_logits=step.cu_num_logits,
    )
    combine = find("worker.gpu.input_batch:combine_sampled_and_draft_tokens")
    logits_indices = combine(**want.tensors, num_logits=step.num_logits)
    for _, request, tokens, _ in step:
        if request.generated:
            want.input_ids[tokens.start] = want.last_sampled_tokens[request.slot, 0]
        drafts = want.draft_tokens[request.slot, : request.drafts]
        want.input_ids[tokens.stop - request.drafts : tokens.stop] = drafts
    want.compare()
    expect("logits_indices", logits_indices, step.logits_indices)


def expand_mapping(batch: InputBatch, rig: Rig) -> None:
    step = StepInputs(batch)
    slots, places = find("worker.gpu.input_batch:expand_idx_mapping")(
        idx_mapping=rig.tensor(step.idx_mapping),
        total_num_logits=step.num_logits,
        cu_num_logits=rig.tensor(step.cu_num_logits),
        max_expand_len=1 + step.max_drafts,
    )
    expect("expanded_idx_mapping", slots, step.expanded_idx_mapping)
    expect("expanded_local_pos", places, step.expanded_local_pos)


def gather_drafts(batch: InputBatch, rig: Rig) -> None:
    """What the sampler verifies. The draft rows of a padded request are placeholders (B1)."""
    step = StepInputs(batch)
    input_ids = step.some_tokens(step.num_tokens)
    drafts, where = find("worker.gpu.spec_decode.rejection_sampler:gather_draft_sampled")(
        input_ids=rig.tensor(input_ids),
        positions=rig.tensor(step.positions),
        logits_indices=rig.tensor(step.logits_indices),
        expanded_idx_mapping=rig.tensor(step.expanded_idx_mapping),
        expanded_local_pos=rig.tensor(step.expanded_local_pos),
        prefill_len=rig.tensor(step.by_slot(lambda request: request.prefill_len)),
    )
    expect("drafts", drafts, step.with_placeholders(input_ids)[step.logits_indices])
    expect("positions", where, step.positions[step.logits_indices])


_BATCHES = strategies.batches(max_groups=1)
TESTS = (
    KernelTest("prefill-inputs", prefill_inputs, InputBatch, FILES, _BATCHES),
    KernelTest("positions", positions, InputBatch, FILES, _BATCHES),
    KernelTest("sampled-and-drafts", sampled_and_drafts, InputBatch, FILES, _BATCHES),
    KernelTest("expand-mapping", expand_mapping, InputBatch, FILES, _BATCHES, feature="spec"),
    KernelTest(
        "gather-drafts",
        gather_drafts,
        InputBatch,
        ("worker/gpu/spec_decode/rejection_sampler.py",),
        _BATCHES,
        only_with="worker.gpu.spec_decode.rejection_sampler:gather_draft_sampled",
        feature="spec",
    ),
)
