"""Logprobs that name their own tokens, so that a row which goes astray shows."""

from itertools import accumulate
from typing import Any

import numpy as np
from vllm.v1 import outputs

from pagedcheck.adapters.drift import has

NEEDED_BY = ("request-options",)


def attach(runner_output: Any, sampled: list[list[int]]) -> None:
    tokens = np.array([token for row in sampled for token in row], np.int32).reshape(-1, 1)
    starts = list(accumulate(map(len, sampled), initial=0))
    values = np.zeros(tokens.shape, np.float32)
    runner_output.logprobs = outputs.LogprobsLists(tokens, values, tokens[:, 0], starts)


def tokens_of(batch: Any, index: int) -> list[int] | None:
    """Those that a front end gets logprobs for, with one output of an `EngineCoreOutputs`."""
    if has("EngineCoreOutputs.packed_logprobs"):
        if (packed := batch.packed_logprobs) is None:
            return None
        starts = [*packed.cu_num_generated_tokens, len(packed.logprob_token_ids)]
        rows = packed.logprob_token_ids[starts[index] : starts[index + 1]]
    elif (own := batch.outputs[index].new_logprobs) is None:
        return None
    else:
        rows = own.logprob_token_ids
    tokens: list[int] = rows[:, 0].tolist()
    return tokens or None
