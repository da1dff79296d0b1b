"""Sampling parameters, and logits from which only a request's own yield its next token.

The right token leads the others by a small margin once the parameters are applied, and not before:
each bias and penalty is made up for in advance, and each token that is ruled out is put in front.
So the output changes if they are left out, applied twice, or taken from another request.
"""

from collections import Counter
from typing import Any

import numpy as np

from pagedcheck.adapters.engine.model.batch import BatchRow
from pagedcheck.spec.scenario import STOP_TOKEN, Arrive, Sampling

NEEDED_BY = ("runner",)
RIGHT, OTHERS, IN_FRONT = -10.0, -10.5, -5.0
DECOYS = 16
"""The last tokens of the vocabulary are in no request."""
_BIAS = 4.0
_NUM_BAD_WORDS = 128
"""Each token below this begins one."""
_FIELDS: dict[Sampling, dict[str, float]] = {
    "temperature": {"temperature": 0.01},
    "top-k": {"temperature": 1.0, "top_k": 1},
    "top-p": {"temperature": 1.0, "top_p": 1e-4},
    "min-p": {"temperature": 1.0, "min_p": 0.9},
    "penalties": {"repetition_penalty": 2.0, "frequency_penalty": 1.0, "presence_penalty": 1.5},
}


def decoy(vocab_size: int, number: int) -> int:
    return vocab_size - 1 - number % DECOYS


def _decoys_of(vocab_size: int, number: int) -> tuple[int, int]:
    """The two that the parameters of the request with this number act on."""
    return decoy(vocab_size, 2 * number), decoy(vocab_size, 2 * number + 1)


def configure(parameters: Any, arrive: Arrive, number: int, vocab_size: int) -> None:
    """`number` is the request's."""
    own, next_one = _decoys_of(vocab_size, number)
    for field, value in {"temperature": 0.0, **_FIELDS.get(arrive.sampling, {})}.items():
        setattr(parameters, field, value)
    match arrive.sampling:
        case "bias":
            parameters.logit_bias = {own: -_BIAS, next_one: _BIAS}
        case "allowed":
            parameters.allowed_token_ids = [token for token in range(vocab_size) if token != own]
        case "bad-words":
            # Which of the two is ruled out depends on the token before it.
            words = [[token, (own, next_one)[token % 2]] for token in range(vocab_size - DECOYS)]
            parameters._bad_words_token_ids = words[:_NUM_BAD_WORDS]


def fill(logits: Any, row: BatchRow, position: int) -> None:
    """The logits that are sampled for `position`, in an array that holds `OTHERS`."""
    arrive, size = row.model.arrive, len(logits)
    num_outputs = position - row.model.prompt_len
    logits[row.tokens[position]] = RIGHT
    if num_outputs < 0:
        return
    own, next_one = _decoys_of(size, row.number)
    match arrive.sampling:
        case "penalties":
            fields = _FIELDS["penalties"]
            for token, count in Counter(row.tokens[row.model.prompt_len : position]).items():
                logits[token] += fields["frequency_penalty"] * count + fields["presence_penalty"]
            seen = list(set(row.tokens[:position]))
            before, penalty = logits[seen], fields["repetition_penalty"]
            logits[seen] = np.where(before > 0, before * penalty, before / penalty)
        case "bias":
            logits[own] += _BIAS
            logits[next_one] -= _BIAS
        case "allowed":
            logits[own] = IN_FRONT
        case "bad-words" if num_outputs and row.tokens[position - 1] < _NUM_BAD_WORDS:
            logits[(own, next_one)[row.tokens[position - 1] % 2]] = IN_FRONT
    if num_outputs < arrive.min_tokens:
        logits[STOP_TOKEN] = IN_FRONT
    # A request that has ended gets no mask for the step that it still has in flight.
    if arrive.grammar and arrive.grammar_failure == "none" and num_outputs < row.model.num_outputs:
        logits[ruled_out_by_grammar(size, row.number, num_outputs)] = IN_FRONT


def ruled_out_by_grammar(vocab_size: int, number: int, num_outputs: int) -> int:
    """It changes with each token, so a mask for another position lets it through."""
    return decoy(vocab_size, 5 * number + num_outputs)
