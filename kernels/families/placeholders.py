"""The ways around the sampler by which a placeholder draft could reach a model (B5).

These take in the runner's own code around its kernels. The other ways are checked with their
kernels, in `penalties`, `eagle` and `eagle_v1`.
"""

import sys
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import numpy as np

from pagedcheck.kernels.differential import TOLERANCES, expect, expect_no_placeholder
from pagedcheck.kernels.families.samplers import V1_FILES, V1_MARKER
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find
from pagedcheck.reference.kernels.arrays import ints, junk
from pagedcheck.reference.kernels.penalties import counts_of, penalise
from pagedcheck.reference.kernels.step import VOCABULARY, StepInputs
from pagedcheck.spec.kernel_cases import PLACEHOLDER

_V1_RUNNER = "worker.gpu_model_runner:GPUModelRunner"
family = Family(examples=30, feature="spec", is_composite=True)


@family.step_test("padded-input-ids", files=("worker/gpu/input_batch.py", "worker/gpu/states.py"))
def padded_input_ids(step: StepInputs, rig: Rig) -> None:
    """A padded row reads its slot's drafts, which the slot's last request may have left behind."""
    state = find("worker.gpu.states:RequestState")(
        max_num_reqs=step.num_slots,
        max_model_len=step.max_model_len,
        max_num_batched_tokens=step.num_tokens,
        num_speculative_steps=step.max_drafts,
        vocab_size=VOCABULARY,
        device=rig.device,
    )
    state.draft_tokens.fill_(PLACEHOLDER)
    for request in step.requests:
        state.free_indices[:] = [request.slot]  # Which of several it takes is vLLM's choice.
        prompt = step.all_token_ids[request.slot, : request.prefill_len].tolist()
        state.add_request(
            req_id=str(request.slot),
            prompt_len=len(prompt),
            all_token_ids=prompt,
            num_computed_tokens=request.computed,
            max_tokens=step.max_model_len,
        )
    state.apply_staged_writes()
    shared = {
        "input_ids": rig.tensor(junk(step.num_tokens)),
        "idx_mapping": rig.tensor(step.idx_mapping),
        "query_start_loc": rig.tensor(step.query_start_loc),
        "prefill_len": state.prefill_len.gpu,
    }
    find("worker.gpu.input_batch:prepare_prefill_inputs")(
        **shared,
        next_prefill_tokens=state.next_prefill_tokens,
        all_token_ids=state.all_token_ids.gpu,
        num_computed_tokens=state.num_computed_tokens.gpu,
    )
    find("worker.gpu.input_batch:combine_sampled_and_draft_tokens")(
        **shared,
        last_sampled_tokens=state.last_sampled_tokens,
        seq_lens=rig.tensor(step.seq_lens),
        draft_tokens=state.draft_tokens,
        cu_num_logits=rig.tensor(step.cu_num_logits),
        num_logits=step.num_logits,
    )
    expect_no_placeholder("the input ids", shared["input_ids"])


@family.step_test(
    "v1-padded-input-ids", files=("worker/gpu_model_runner.py",), only_with=_V1_RUNNER
)
def v1_padded_input_ids(step: StepInputs, rig: Rig) -> None:
    """This runner copies the scheduler's placeholders into its input ids, and must clear them."""
    preprocess = find(f"{_V1_RUNNER}._preprocess")
    input_ids = step.with_placeholders(step.some_tokens(step.num_tokens))
    text_only = dict.fromkeys(("supports_mm_inputs", "enable_prompt_embeds"), False)
    runner = MagicMock(**text_only, input_ids=SimpleNamespace(gpu=rig.tensor(input_ids)))
    runner.model_config.is_encoder_decoder = False
    runner.uses_xdrope_dim = 0
    scheduled = SimpleNamespace(total_num_scheduled_tokens=step.num_tokens)
    first_stage = SimpleNamespace(is_first_rank=True)
    with patch.object(sys.modules[preprocess.__module__], "get_pp_group", lambda: first_stage):
        embedded = preprocess(runner, scheduled, step.num_tokens)[0]
    expect_no_placeholder("the input ids", embedded)
    real = input_ids != PLACEHOLDER
    expect("input ids", embedded.cpu().numpy()[real], input_ids[real])


@family.step_test("v1-penalties", files=(*V1_FILES, "sample/ops/penalties.py"), only_with=V1_MARKER)
def v1_penalties(step: StepInputs, rig: Rig) -> None:
    """Torch operations, and on a GPU vLLM's compiled extension. So this stays on the host."""
    sampler = find("sample.rejection_sampler:RejectionSampler")
    tokens = step.with_placeholders(step.some_tokens(step.num_tokens))
    drafts = [tokens[row.tokens][row.request.tokens :].tolist() for row in step]
    counts = [len(own) for own in drafts]
    if not any(counts):
        return
    prompts, outputs = step.some_tokens(2, step.num_requests, 5, dtype=np.int64)
    logits = step.random.standard_normal((sum(counts), VOCABULARY), np.float32)
    host, penalties = rig.torch.tensor, (1.5, 0.25, 0.75)
    names = ("repetition_penalties", "frequency_penalties", "presence_penalties")
    settings = {name: host([p] * len(counts)) for name, p in zip(names, penalties, strict=True)}
    actual = sampler.apply_penalties(
        logits=host(logits),
        sampling_metadata=SimpleNamespace(
            no_penalties=False, prompt_token_ids=host(prompts), **settings
        ),
        metadata=None,
        repeat_indices=host(np.repeat(np.arange(len(counts)), counts)),
        output_token_ids=sampler._combine_outputs_with_spec_tokens(outputs.tolist(), drafts),
    )
    rows = iter(logits)
    for prompt, output, own in zip(prompts, outputs, drafts, strict=True):
        for place in range(len(own)):
            seen = counts_of(ints([*output, *own[:place]]))
            penalise(next(rows), counts_of(prompt) > 0, seen, *penalties)
    expect("logits", actual, logits, TOLERANCES["float32"])
