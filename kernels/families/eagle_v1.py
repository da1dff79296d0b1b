"""The EAGLE kernels of the V1 model runner."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from pagedcheck.kernels.differential import Buffers, expect, expect_no_placeholder
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find
from pagedcheck.reference.kernels import eagle as reference
from pagedcheck.reference.kernels.arrays import ints, junk, stacked
from pagedcheck.reference.kernels.step import VOCABULARY, StepInputs
from pagedcheck.spec import rules

FILES = ("spec_decode/utils.py", "spec_decode/llm_base_proposer.py")
_PROPOSER = "spec_decode.llm_base_proposer:SpecDecodeBaseProposer"
family = Family(files=FILES, only_with=_PROPOSER, feature="spec")


@family.step_test("v1-eagle-next-token")
def next_token(step: StepInputs, rig: Rig) -> None:
    token_at = find("worker.gpu_input_batch:CachedRequestState.get_token_id")
    count, sampled = step.num_requests, step.sampled_tokens()
    # A row without a token is either marked, or full of placeholders.
    discarded = step.random.random(count) < 0.25
    requests = {}
    for number, request, _, _ in step:
        known = step.all_token_ids[request.slot, : request.known].tolist()
        state = SimpleNamespace(
            num_prompt_tokens=request.prefill_len,
            prompt_token_ids=known[: request.prefill_len],
            output_token_ids=known[request.prefill_len :],
        )
        requests[number] = SimpleNamespace(get_token_id=partial(token_at, state))
    fallbacks = find("utils:CpuGpuBuffer")(
        count, dtype=rig.torch.int32, device=rig.device, pin_memory=False
    )
    tokens, counts = find(_PROPOSER).prepare_next_token_ids_padded(
        SimpleNamespace(backup_next_token_ids=fallbacks),
        sampled_token_ids=rig.tensor(sampled),
        requests=requests,
        gpu_input_batch=SimpleNamespace(
            num_reqs=count,
            req_ids=list(requests),
            num_tokens_no_spec=step.each(lambda request: request.known),
            vocab_size=VOCABULARY,
        ),
        discard_request_mask=rig.tensor(discarded),
    )
    expect_no_placeholder("the drafter's next token", tokens)
    expected = reference.v1_next_tokens(step, sampled, discarded)
    expect("next tokens", tokens, expected[0])
    expect("valid counts", counts, expected[1])


@family.step_test("v1-eagle-sample-rows")
def sample_rows(step: StepInputs, rig: Rig) -> None:
    want = Buffers(
        rig,
        cu_num_draft_tokens_ptr=ints(np.cumsum(step.each(lambda request: request.drafts))),
        valid_sampled_tokens_count_ptr=step.num_sampled,
        query_start_loc_gpu_ptr=step.query_start_loc,
        token_indices_to_sample_ptr=junk(step.num_requests),
        num_rejected_tokens_gpu_ptr=junk(step.num_requests),
    )
    kernel = find("spec_decode.utils:eagle_prepare_inputs_padded_kernel")
    kernel[(step.num_requests,)](**want.tensors, num_reqs=step.num_requests)
    reference.v1_sample_rows(step, want)
    want.compare()


@family.step_test("v1-eagle-draft-slots")
def draft_slots(step: StepInputs, rig: Rig) -> None:
    size = step.batch.groups[0].block_size
    count, limit = step.num_requests, step.max_model_len
    width = max(rules.blocks_for(limit, size), *map(len, step.tables[0]))
    want = Buffers(
        rig,
        positions_1d=ints(step.seq_lens - 1, np.int64),
        block_table_tensor=stacked(step.tables[0], width),
        seq_lens=step.seq_lens,
        out_clamped_positions=junk(count, dtype=np.int64),
        out_slot_mapping=junk(count + step.batch.padding, dtype=np.int64),
    )
    find("spec_decode.utils:eagle_step_update_slot_mapping_and_metadata")(
        **want.tensors,
        block_size=size,
        max_model_len=limit,
        input_batch_size=count + step.batch.padding,
    )
    reference.v1_draft_slots(step, want)
    want.compare()
