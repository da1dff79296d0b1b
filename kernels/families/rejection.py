"""Rejection sampling, request by request: is this output one that the algorithm can give?

Greedy sampling has one such output. For random sampling the V1 kernels are handed their random
numbers, which fixes the output too. The V2 kernels draw their own, so there the reference rules
out what has no chance, and `distribution` tests the rest.
"""

import numpy as np

from pagedcheck.kernels import strategies
from pagedcheck.kernels.differential import Buffers, Mismatch, expect
from pagedcheck.kernels.families.samplers import (
    BLOCK_MARKER,
    V1_FILES,
    V1_MARKER,
    V2_FILES,
    Sampler,
    sample_v1,
    sample_v2,
)
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find
from pagedcheck.reference.kernels import rejection as reference
from pagedcheck.reference.kernels.arrays import Array, ints, junk
from pagedcheck.reference.kernels.rejection import Options, Question, acceptance, residual
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.spec.kernel_cases import PLACEHOLDER, Proposal, Verification

_ROUNDING = 1e-5
"""Kernels compute in float32, so a comparison this close may go either way."""
_CASES = strategies.verifications("standard", "standard", "synthetic")
family = Family(takes=Verification, feature="spec")


def _distribution(random: np.random.Generator, size: int, draft: int, has_draft: bool) -> Array:
    """A few likely tokens and no others, as after top-k. The draft is often the favourite."""
    weights = np.zeros(size)
    likely = random.choice(size, min(size, int(random.integers(1, 5))), replace=False)
    weights[likely] = 0.1 + random.random(len(likely))
    if draft != PLACEHOLDER and (has_draft or random.random() < 0.7):
        weights[draft] = random.choice([0.3, 2, 8])
    return np.array(weights / weights.sum())


def _question(case: Verification, number: int, proposal: Proposal) -> Question:
    def rows(tokens: tuple[int, ...], is_drafter: bool) -> Array:
        made = np.zeros((len(tokens), case.vocabulary))
        for place, token in enumerate(tokens):
            # A seed for each row, so that shrinking one part of a case keeps the others.
            random = np.random.default_rng([case.seed, number, place, is_drafter])
            made[place] = _distribution(random, case.vocabulary, token, is_drafter)
        return made

    drafter = rows(proposal.tokens, True) if case.draft_probabilities else None
    target = rows((*proposal.tokens, PLACEHOLDER), False)
    return Question(proposal.tokens, proposal.temperature, target, drafter)


def _check(question: Question, output: list[int], options: Options) -> None:
    drafts, last = question.drafts, len(output) - 1
    mode = "random" if question.temperature else "greedy"
    mode += " synthetic" if options.synthetic_rates is not None else ""
    outcome = f"With {mode} sampling, the drafts {list(drafts)} give the output {output}"
    if PLACEHOLDER in drafts[: max(last, 0)]:
        message = f"{outcome}: the placeholder -1 is accepted."
        raise Mismatch("accepted placeholder", message, "kernel.drops-placeholders")
    if not 0 <= last <= len(drafts) or tuple(output[:last]) != drafts[:last]:
        raise Mismatch("output", f"{outcome}, which is not some of the drafts and one more token.")
    # Block verification may accept a draft for the sake of those after it.
    is_stepwise = not (options.block_verification and question.temperature)
    for place in range(last):
        if acceptance(question, place, options) == 0:
            raise Mismatch("acceptance", f"{outcome}, but draft {place} has no chance.")
    if is_stepwise and last < len(drafts) and acceptance(question, last, options) >= 1:
        raise Mismatch("acceptance", f"{outcome}, but draft {last} must be accepted.")
    weights = residual(question, last)
    # Synthetic rejection of a draft that was certain leaves nothing to sample from.
    allowed = weights > 0 if weights.max() > _ROUNDING else weights >= 0
    if not (0 <= output[last] < len(weights) and allowed[output[last]]):
        raise Mismatch("last token", f"{outcome}, but its last token has no chance.")


def _verify(
    sampler: Sampler, case: Verification, rig: Rig
) -> tuple[list[Question], Options, list[list[int]]]:
    questions = [_question(case, *numbered) for numbered in enumerate(case.proposals)]
    steps = max(len(question.drafts) for question in questions)
    rates = np.random.default_rng(case.seed).choice(np.array([1, 1, 0.5, 0], np.float32), steps)
    options = Options(
        case.seed, rates if case.method == "synthetic" else None, case.method == "block"
    )
    outputs = sampler(rig, questions, options)
    for question, output in zip(questions, outputs, strict=True):
        _check(question, output, options)
    return questions, options, outputs


@family.test(
    "block-rejection",
    files=V2_FILES,
    cases=strategies.verifications("block"),
    examples=60,
    only_with=BLOCK_MARKER,
    is_optional=True,
)
@family.test("rejection", files=V2_FILES, cases=_CASES, examples=120)
def rejection(case: Verification, rig: Rig) -> None:
    _verify(sample_v2, case, rig)


@family.step_test(
    "flatten-sampled", files=("worker/gpu/spec_decode/rejection_sampler.py",), examples=60
)
def flatten_sampled(step: StepInputs, rig: Rig) -> None:
    want = Buffers(
        rig,
        flat_sampled_ptr=junk(step.num_logits, dtype=np.int64),
        sampled_ptr=step.sampled_tokens().astype(np.int64),
        num_sampled_ptr=step.num_sampled,
        cu_num_logits_ptr=step.cu_num_logits,
    )
    kernel = find("worker.gpu.spec_decode.rejection_sampler:_flatten_sampled_kernel")
    kernel[(step.num_requests,)](**want.tensors, sampled_stride=1 + step.max_drafts)
    reference.flatten_sampled(step, want)
    want.compare()


@family.test("v1-rejection", files=V1_FILES, cases=_CASES, examples=200, only_with=V1_MARKER)
def v1_rejection(case: Verification, rig: Rig) -> None:
    questions, options, outputs = _verify(sample_v1, case, rig)
    handed = {name: value for launch in rig.launches for name, value in launch.arguments.items()}
    first = 0
    for number, (question, output) in enumerate(zip(questions, outputs, strict=True)):
        count, last = len(question.drafts), len(output) - 1
        outcome = f"The drafts {list(question.drafts)} give the output {output}, though"
        if handed["uniform_probs_ptr"] is not None:
            uniforms = handed["uniform_probs_ptr"][first : first + count].tolist()
            for place, uniform in enumerate(uniforms[: last + 1]):
                margin = acceptance(question, place, options) - uniform
                if abs(margin) > _ROUNDING and (margin > 0) != (place < last):
                    drew = f"draft {place} drew {uniform:.3f} against {margin + uniform:.3f}"
                    raise Mismatch("acceptance", f"{outcome} {drew}.")
        if question.temperature and last < count:
            race = residual(question, last) * handed["inv_q_ptr"][number].cpu().numpy()
            if race[output[last]] < race.max() * (1 - _ROUNDING) - _ROUNDING:
                message = f"{outcome} the noise picks {race.argmax()} as the last token."
                raise Mismatch("last token", message)
        first += count


@family.step_test("v1-expand", files=V1_FILES, examples=60, only_with=V1_MARKER)
def v1_expand(step: StepInputs, rig: Rig) -> None:
    """A sampling parameter for each draft row, with one value replaced."""
    drafts, values = step.each(lambda request: request.drafts), step.idx_mapping
    actual = find("sample.rejection_sampler:expand_batch_to_tokens")(
        x=rig.tensor(values),
        cu_num_tokens=rig.tensor(ints(np.cumsum(drafts))),
        num_tokens=int(drafts.sum()),
        replace_from=0,
        replace_to=99,
    )
    expect("values", actual, np.repeat(np.where(values == 0, 99, values), drafts))
