"""The inputs of a drafter that reads the target's hidden states: EAGLE and single-module MTP."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from pagedcheck.kernels.differential import Array, Buffers, expect_no_placeholder, ints, junk
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find, if_taken, takes
from pagedcheck.kernels.step import StepInputs, padded

_FOLDERS = ("target_dependent_ar", "autoregressive")
FILES = tuple(f"worker/gpu/spec_decode/{folder}/speculator.py" for folder in _FOLDERS)
family = Family(files=FILES, feature="spec")


def _find(name: str) -> Any:
    return find(*(f"worker.gpu.spec_decode.{folder}.speculator:{name}" for folder in _FOLDERS))


@family.step_test("eagle-first-pass")
def first_pass(step: StepInputs, rig: Rig) -> None:
    """The target's tokens shifted by one and cut at the first rejection, then the next token."""
    slots = step.num_slots
    target_ids = step.with_placeholders(step.some_tokens(step.num_tokens))
    want = Buffers(
        rig,
        last_token_indices=junk(slots, dtype=np.int64),
        current_draft_step=junk(dtype=np.int64),
        **step.named("num_sampled", "num_rejected"),
        last_sampled=step.some_tokens(slots, 1, dtype=np.int64),
        next_prefill_tokens=step.some_tokens(slots),
    )
    draft = Buffers(
        rig,
        input_ids=junk(step.num_tokens),
        positions=junk(step.num_tokens, dtype=np.int64),
        query_start_loc=junk(slots + 1),
        seq_lens=junk(slots),
    )
    target = Buffers(
        rig,
        input_ids=target_ids,
        **step.named("positions", "idx_mapping", "query_start_loc", "seq_lens"),
    )
    _find("prepare_prefill_inputs")(
        **want.tensors,
        input_buffers=SimpleNamespace(**draft.tensors),
        input_batch=SimpleNamespace(**target.tensors, num_reqs=step.num_requests),
        max_num_reqs=slots,
    )
    expect_no_placeholder("the drafter's input ids", draft.tensors["input_ids"])
    want.current_draft_step[...] = want.last_token_indices[:] = 0
    for number, request, tokens, _ in step:
        kept = slice(tokens.start, tokens.stop - request.rejected)
        source = want.last_sampled[:, 0] if request.sampled else want.next_prefill_tokens
        draft.input_ids[kept] = [*target_ids[kept][1:], source[request.slot]]
        draft.positions[kept] = step.positions[kept]
        want.last_token_indices[number] = kept.stop - 1
    draft.query_start_loc[:] = padded(step.query_start_loc, slots + 1, step.num_tokens)
    draft.seq_lens[:] = padded(step.seq_lens, slots, 0)
    for buffers in (draft, want, target):
        buffers.compare()


def _advance(positions: Array, seq_lens: Array, max_model_len: int) -> None:
    """Drafts past the context limit are useless, but must stay inside the tables."""
    positions[:] = np.minimum(positions + 1, max_model_len - 1)
    seq_lens[:] = np.minimum(seq_lens + 1, max_model_len)


@family.step_test("eagle-second-pass")
def second_pass(step: StepInputs, rig: Rig) -> None:
    """One token a request, with a context that leaves the rejected drafts out."""
    kernel = _find("_prepare_decode_inputs_kernel")
    count, slots, advances = step.num_requests, step.num_slots, step.random.random() < 0.8
    kept = step.each(lambda request: request.end - request.rejected)
    keys = if_taken(kernel, sample_src_positions_ptr=ints(kept - 1, np.int64))
    want = Buffers(
        rig,
        draft_tokens_ptr=step.some_tokens(count, step.max_drafts, dtype=np.int64),
        target_seq_lens_ptr=step.seq_lens,
        num_rejected_ptr=step.num_rejected,
        input_ids_ptr=junk(slots),
        positions_ptr=ints(kept - 1, np.int64),
        query_start_loc_ptr=junk(slots + 1),
        seq_lens_ptr=padded(step.seq_lens, slots, 1),
        **keys,
    )
    kernel[(count + 1,)](
        **want.tensors,
        draft_tokens_stride=step.max_drafts,
        max_model_len=step.max_model_len,
        max_num_reqs=slots,
        BLOCK_SIZE=4,
        ADVANCE_DRAFT_POSITIONS=advances,
    )
    want.input_ids_ptr[:count] = want.draft_tokens_ptr[:, 0]
    want.query_start_loc_ptr[:] = np.minimum(np.arange(slots + 1), count)
    want.seq_lens_ptr[:] = padded(kept, slots, 0)
    if advances:
        _advance(want.positions_ptr, want.seq_lens_ptr[:count], step.max_model_len)
    if keys:
        want.sample_src_positions_ptr[:] += 1
    want.compare()


@family.step_test("eagle-later-pass")
def later_pass(step: StepInputs, rig: Rig) -> None:
    """Record a draft and, unless it is the last, feed it back."""
    update = _find("update_draft_inputs")
    count, random = step.num_requests, step.random
    current, advances = random.integers(step.max_drafts + 1), random.random() < 0.8
    hidden = random.choice([3, 1030])
    keys = if_taken(update, sample_src_positions=ints(step.seq_lens - 1, np.int64))
    want = Buffers(
        rig,
        draft_tokens=step.some_tokens(count, dtype=np.int64),
        current_draft_step=ints(current, np.int64),
        hidden_states=random.standard_normal((count, hidden), np.float32),
        output_draft_tokens=junk(step.num_slots, step.max_drafts + 1, dtype=np.int64),
        next_input_hidden_states=junk(step.num_slots, hidden, dtype=np.float32),
        **keys,
    )
    draft = Buffers(
        rig,
        input_ids=junk(count),
        positions=ints(step.seq_lens - 1, np.int64),
        seq_lens=step.seq_lens,
    )
    on_device = takes(_find("_update_draft_inputs_kernel"), "max_model_len_ptr")
    update(
        **want.tensors,
        input_buffers=SimpleNamespace(**draft.tensors),
        num_reqs=count,
        max_model_len=rig.tensor(ints(step.max_model_len)) if on_device else step.max_model_len,
        num_speculative_steps=step.max_drafts + 1,
        advance_draft_positions=advances,
    )
    want.output_draft_tokens[:count, current] = want.draft_tokens
    if current < step.max_drafts:
        draft.input_ids[:] = want.draft_tokens
        want.next_input_hidden_states[:count] = want.hidden_states
        if advances:
            _advance(draft.positions, draft.seq_lens, step.max_model_len)
        if keys:
            want.sample_src_positions[:] += 1
    want.compare()
    draft.compare()
