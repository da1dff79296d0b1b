"""Repetition, frequency and presence penalties. A placeholder counts for nothing (B5)."""

import numpy as np

from pagedcheck.reference.kernels.arrays import Array, Arrays
from pagedcheck.reference.kernels.step import VOCABULARY, StepInputs
from pagedcheck.spec import rules

WORDS = rules.blocks_for(VOCABULARY, 32)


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


def packed(mask: Array) -> Array:
    """One bit a token, in 32-bit words."""
    bits = np.pad(mask, (0, 32 * WORDS - VOCABULARY))
    return np.packbits(bits, bitorder="little").view(np.int32)


def token_counts(step: StepInputs, out: Arrays) -> None:
    """On admission. A resumed request brings outputs, which are counted apart from its prompt."""
    for request in step.requests:
        known = step.all_token_ids[request.slot, : request.known]
        out.prompt_bin_mask[request.slot] = packed(counts_of(known[: request.prefill_len]) > 0)
        out.output_bin_counts[request.slot] = counts_of(known[request.prefill_len :])


def penalties(step: StepInputs, out: Arrays, in_prompt: Array) -> None:
    """Each row of logits is penalised for the output so far, and for the drafts before it."""
    for _, request, _, rows in step:
        slot, drafts = request.slot, out.token_ids[rows][1:]
        for place, logits in enumerate(out.logits[rows]):
            counts = out.output_bin_counts[slot] + counts_of(drafts[:place])
            strengths = out.repetition_penalty, out.frequency_penalty, out.presence_penalty
            penalise(logits, in_prompt[slot], counts, *(each[slot] for each in strengths))
