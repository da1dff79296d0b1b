"""Repetition, frequency and presence penalties. A placeholder counts for nothing (B5)."""

import numpy as np

from pagedcheck.kernels.differential import TOLERANCES, Array, Buffers, junk
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find
from pagedcheck.kernels.step import VOCABULARY, StepInputs
from pagedcheck.spec import rules

FILES = ("worker/gpu/sample/penalties.py",)
_WORDS = rules.blocks_for(VOCABULARY, 32)
family = Family(files=FILES)


def counts_of(tokens: Array) -> Array:
    return np.bincount(tokens[tokens >= 0], minlength=VOCABULARY).astype(np.int32)


def penalise(
    logits: Array,
    in_prompt: Array,
    counts: Array,
    repetition: float,
    frequency: float,
    presence: float,
) -> None:
    scale = np.where(in_prompt | (counts > 0), repetition, 1)
    logits *= np.where(logits > 0, 1 / scale, scale)
    logits -= frequency * counts + presence * (counts > 0)


def _packed(mask: Array) -> Array:
    """One bit a token, in 32-bit words."""
    bits = np.pad(mask, (0, 32 * _WORDS - VOCABULARY))
    return np.packbits(bits, bitorder="little").view(np.int32)


@family.step_test("token-counts")
def token_counts(step: StepInputs, rig: Rig) -> None:
    """On admission. A resumed request brings outputs, which are counted apart from its prompt."""
    want = Buffers(
        rig,
        expanded_idx_mapping=step.idx_mapping,
        all_token_ids=step.all_token_ids,
        prompt_len=step.prefill_len,
        prefill_len=step.by_slot(lambda request: request.known),
        prompt_bin_mask=junk(step.num_slots, _WORDS),
        output_bin_counts=junk(step.num_slots, VOCABULARY),
    )
    longest = max(request.known for request in step.requests)
    find("worker.gpu.sample.penalties:bincount")(**want.tensors, max_prefill_len=longest)
    for request in step.requests:
        known = step.all_token_ids[request.slot, : request.known]
        want.prompt_bin_mask[request.slot] = _packed(counts_of(known[: request.prefill_len]) > 0)
        want.output_bin_counts[request.slot] = counts_of(known[request.prefill_len :])
    want.compare()


@family.step_test("penalties", examples=60)
def penalties(step: StepInputs, rig: Rig) -> None:
    """Each row of logits is penalised for the output so far, and for the drafts before it."""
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
        prompt_bin_mask=np.stack([_packed(mask) for mask in in_prompt]),
        output_bin_counts=random.choice(np.array([0, 0, 1, 3], np.int32), (slots, VOCABULARY)),
    )
    find("worker.gpu.sample.penalties:apply_penalties")(**want.tensors)
    for _, request, _, rows in step:
        slot, drafts = request.slot, want.token_ids[rows][1:]
        for place, logits in enumerate(want.logits[rows]):
            counts = want.output_bin_counts[slot] + counts_of(drafts[:place])
            strengths = want.repetition_penalty, want.frequency_penalty, want.presence_penalty
            penalise(logits, in_prompt[slot], counts, *(each[slot] for each in strengths))
    want.compare(logits=TOLERANCES["float32"])
