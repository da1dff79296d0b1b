"""Repetition, frequency and presence penalties. A placeholder counts for nothing (B5)."""

import numpy as np

from pagedcheck.kernels.differential import TOLERANCES, Buffers
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find
from pagedcheck.reference.kernels import penalties as reference
from pagedcheck.reference.kernels.arrays import junk
from pagedcheck.reference.kernels.step import VOCABULARY, StepInputs

FILES = ("worker/gpu/sample/penalties.py",)
family = Family(files=FILES)


@family.step_test("token-counts")
def token_counts(step: StepInputs, rig: Rig) -> None:
    want = Buffers(
        rig,
        expanded_idx_mapping=step.idx_mapping,
        all_token_ids=step.all_token_ids,
        prompt_len=step.prefill_len,
        prefill_len=step.by_slot(lambda request: request.known),
        prompt_bin_mask=junk(step.num_slots, reference.WORDS),
        output_bin_counts=junk(step.num_slots, VOCABULARY),
    )
    longest = max(request.known for request in step.requests)
    find("worker.gpu.sample.penalties:bincount")(**want.tensors, max_prefill_len=longest)
    reference.token_counts(step, want)
    want.compare()


@family.step_test("penalties", examples=60)
def penalties(step: StepInputs, rig: Rig) -> None:
    random, slots = step.random, step.num_slots
    in_prompt = random.random((slots, VOCABULARY)) < 0.3
    want = Buffers(
        rig,
        logits=random.normal(size=(step.num_logits, VOCABULARY)).astype(np.float32),
        expanded_idx_mapping=step.expanded_idx_mapping,
        token_ids=step.with_placeholders(step.some_tokens(step.num_tokens))[step.logits_indices],
        expanded_local_pos=step.expanded_local_pos,
        repetition_penalty=random.choice(np.array([1, 1.5], np.float32), slots),
        frequency_penalty=random.choice(np.array([0, 0.25], np.float32), slots),
        presence_penalty=random.choice(np.array([0, 0.75], np.float32), slots),
        prompt_bin_mask=np.stack([reference.packed(mask) for mask in in_prompt]),
        output_bin_counts=random.choice(np.array([0, 0, 1, 3], np.int32), (slots, VOCABULARY)),
    )
    find("worker.gpu.sample.penalties:apply_penalties")(**want.tensors)
    reference.penalties(step, want, in_prompt)
    want.compare(logits=TOLERANCES["float32"])
