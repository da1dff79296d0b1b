"""What the runner records once a step has sampled."""

import numpy as np

from pagedcheck.reference.kernels.arrays import Arrays
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.spec import rules


def post_update(step: StepInputs, out: Arrays, keeps_drafts: bool) -> None:
    """A request whose row is negative has left, and nothing of it is recorded."""
    for number, request, _, _ in step:
        if out.idx_mapping[number] < 0:
            continue
        slot, new = request.slot, out.sampled_tokens[number, : request.sampled]
        computed = rules.computed_after_verify(request.end, request.drafts, 1 + request.accepted)
        out.num_computed_tokens[slot] = computed
        out.all_token_ids[slot, request.known : request.known + len(new)] = new
        out.total_len[slot] += len(new)
        np.add.at(out.output_bin_counts[slot], new, 1)
        if request.sampled:
            out.last_sampled_tokens[slot] = new[-1]
        if keeps_drafts:
            out.draft_tokens_out[slot] = out.draft_tokens[number]


def advance_computed(step: StepInputs, out: Arrays) -> None:
    """A pipeline stage that does not sample takes every scheduled token as computed."""
    out.num_computed_tokens[step.idx_mapping] = step.seq_lens
