"""The inputs of a drafter that reads the target's hidden states: EAGLE and single-module MTP."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from pagedcheck.kernels.differential import Buffers, expect_no_placeholder
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find, if_taken, takes
from pagedcheck.reference.kernels import eagle as reference
from pagedcheck.reference.kernels.arrays import ints, junk, padded
from pagedcheck.reference.kernels.step import StepInputs

_FOLDERS = ("target_dependent_ar", "autoregressive")
FILES = tuple(f"worker/gpu/spec_decode/{folder}/speculator.py" for folder in _FOLDERS)
family = Family(files=FILES, feature="spec")


def _find(name: str) -> Any:
    return find(*(f"worker.gpu.spec_decode.{folder}.speculator:{name}" for folder in _FOLDERS))


@family.step_test("eagle-first-pass")
def first_pass(step: StepInputs, rig: Rig) -> None:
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
    reference.first_pass(step, want, draft, target_ids)
    for buffers in (draft, want, target):
        buffers.compare()


@family.step_test("eagle-second-pass")
def second_pass(step: StepInputs, rig: Rig) -> None:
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
    reference.second_pass(step, want, advances, bool(keys))
    want.compare()


@family.step_test("eagle-later-pass")
def later_pass(step: StepInputs, rig: Rig) -> None:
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
    reference.later_pass(step, want, draft, advances, bool(keys))
    want.compare()
    draft.compare()
