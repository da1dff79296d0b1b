"""What the runner prepares before a forward pass: input ids and positions."""

from pagedcheck.reference.kernels.arrays import Arrays, padded
from pagedcheck.reference.kernels.step import StepInputs


def prefill_inputs(step: StepInputs, out: Arrays, reads_ahead: bool) -> None:
    """A prefill's own tokens, and those after them that a drafter reads ahead."""
    for _, request, tokens, _ in step:
        if request.generated:
            continue
        known = step.all_token_ids[request.slot]
        out.input_ids[tokens] = known[request.computed : request.end]
        following = known[request.end : request.prefill_len][: step.max_drafts]
        if reads_ahead:
            out.next_prefill_tokens[:, request.slot] = padded(following, step.max_drafts, 0)
        elif request.left:
            out.next_prefill_tokens[request.slot] = following[0]


def positions(step: StepInputs, out: Arrays) -> None:
    out.pos[: step.num_tokens] = step.positions
    out.seq_lens[:] = padded(step.seq_lens, step.num_slots, 0)


def sampled_and_drafts(step: StepInputs, out: Arrays) -> None:
    """A decode's input ids. A prompt token is never replaced, even where drafts follow it."""
    for _, request, tokens, _ in step:
        if request.generated:
            out.input_ids[tokens.start] = out.last_sampled_tokens[request.slot, 0]
        drafts = out.draft_tokens[request.slot, : request.drafts]
        out.input_ids[tokens.stop - request.drafts : tokens.stop] = drafts
