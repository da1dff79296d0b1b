"""The inputs of a drafter that reads the target's hidden states: EAGLE and single-module MTP."""

import numpy as np

from pagedcheck.reference.kernels.arrays import Array, Arrays, padded
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.spec import rules
from pagedcheck.spec.kernel_cases import PAD_SLOT


def first_pass(step: StepInputs, out: Arrays, draft: Arrays, target_ids: Array) -> None:
    """The target's tokens shifted by one and cut at the first rejection, then the next token."""
    out.current_draft_step[...] = out.last_token_indices[:] = 0
    for number, request, tokens, _ in step:
        kept = slice(tokens.start, tokens.stop - request.rejected)
        source = out.last_sampled[:, 0] if request.sampled else out.next_prefill_tokens
        draft.input_ids[kept] = [*target_ids[kept][1:], source[request.slot]]
        draft.positions[kept] = step.positions[kept]
        out.last_token_indices[number] = kept.stop - 1
    draft.query_start_loc[:] = padded(step.query_start_loc, step.num_slots + 1, step.num_tokens)
    draft.seq_lens[:] = padded(step.seq_lens, step.num_slots, 0)


def _advance(positions: Array, seq_lens: Array, max_model_len: int) -> None:
    """Drafts past the context limit are useless, but must stay inside the tables."""
    positions[:] = np.minimum(positions + 1, max_model_len - 1)
    seq_lens[:] = np.minimum(seq_lens + 1, max_model_len)


def second_pass(step: StepInputs, out: Arrays, advances: bool, has_keys: bool) -> None:
    """One token a request, with a context that leaves the rejected drafts out."""
    count, slots = step.num_requests, step.num_slots
    kept = step.each(lambda request: request.end - request.rejected)
    out.input_ids_ptr[:count] = out.draft_tokens_ptr[:, 0]
    out.query_start_loc_ptr[:] = np.minimum(np.arange(slots + 1), count)
    out.seq_lens_ptr[:] = padded(kept, slots, 0)
    if advances:
        _advance(out.positions_ptr, out.seq_lens_ptr[:count], step.max_model_len)
    if has_keys:
        out.sample_src_positions_ptr[:] += 1


def later_pass(
    step: StepInputs, out: Arrays, draft: Arrays, advances: bool, has_keys: bool
) -> None:
    """Record a draft and, unless it is the last, feed it back."""
    count, current = step.num_requests, int(out.current_draft_step)
    out.output_draft_tokens[:count, current] = out.draft_tokens
    if current < step.max_drafts:
        draft.input_ids[:] = out.draft_tokens
        out.next_input_hidden_states[:count] = out.hidden_states
        if advances:
            _advance(draft.positions, draft.seq_lens, step.max_model_len)
        if has_keys:
            out.sample_src_positions[:] += 1


# The V1 model runner


def v1_next_tokens(step: StepInputs, sampled: Array, discarded: Array) -> tuple[Array, Array]:
    """The last token that the sampler emitted, or else the last one known, and how many it emitted.
    It is never a placeholder, nor read from a padded position (B5).
    """
    counts = np.where(discarded, 0, step.num_sampled)
    last_known = step.each(lambda request: step.all_token_ids[request.slot, request.known - 1])
    return np.where(counts > 0, sampled[np.arange(len(counts)), counts - 1], last_known), counts


def v1_sample_rows(step: StepInputs, out: Arrays) -> None:
    """Where each request's last kept token lies in the batch."""
    out.num_rejected_tokens_gpu_ptr[:] = step.num_rejected
    out.token_indices_to_sample_ptr[:] = step.query_start_loc[1:] - 1 - step.num_rejected


def v1_draft_slots(step: StepInputs, out: Arrays) -> None:
    """The next draft's position and slot. Past the context limit it writes nowhere."""
    size, limit = step.batch.groups[0].block_size, step.max_model_len
    out.out_slot_mapping[:] = PAD_SLOT
    for number, request, _, _ in step:
        position = request.end if request.end < limit else 0
        out.out_clamped_positions[number], out.seq_lens[number] = position, position + 1
        if position:
            block = out.block_table_tensor[number, rules.table_index(position, size)]
            out.out_slot_mapping[number] = rules.slot_of(block, position, size)
