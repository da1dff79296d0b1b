"""Rejection sampling: the chance of each draft, and of the token that follows the last."""

from typing import NamedTuple

import numpy as np

from pagedcheck.reference.kernels.arrays import Array, Arrays
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.spec.kernel_cases import PLACEHOLDER


class Question(NamedTuple):
    """One request, as a sampler sees it. The distributions have the temperature applied."""

    drafts: tuple[int, ...]
    temperature: float
    target: Array
    """A row for each draft, and one for the bonus token."""
    drafter: Array | None
    """A row for each draft. None: the drafter was certain."""


class Options(NamedTuple):
    seed: int
    synthetic_rates: Array | None = None
    block_verification: bool = False


def acceptance(question: Question, place: int, options: Options) -> float:
    """The chance that a draft is accepted, once those before it are."""
    draft, target = question.drafts[place], question.target[place]
    if draft == PLACEHOLDER:
        return 0
    if options.synthetic_rates is not None:
        return float(options.synthetic_rates[place])
    if not question.temperature:
        return float(draft == target.argmax())
    proposed = 1 if question.drafter is None else question.drafter[place, draft]
    return float(target[draft] / proposed)


def residual(question: Question, place: int) -> Array:
    """The weights of the token that ends the output at this place."""
    target = question.target[place]
    if not question.temperature:
        return np.array(target == target.max(), float)
    if place == len(question.drafts) or question.drafts[place] == PLACEHOLDER:
        return np.array(target)
    if question.drafter is None:
        return np.where(np.arange(len(target)) == question.drafts[place], 0, target)
    return np.array(np.maximum(target - question.drafter[place], 0))


def flatten_sampled(step: StepInputs, out: Arrays) -> None:
    """Each emitted token beside its row of logits, for log-probabilities."""
    for number, request, _, rows in step:
        out.flat_sampled_ptr[rows][: request.sampled] = out.sampled_ptr[number, : request.sampled]
