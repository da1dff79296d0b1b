"""Rejection sampling over many requests: do the tokens follow the target distribution?

Every request has the same target distribution at each place, and drafts drawn from the drafter's.
Each token that is emitted at a place must then have the target's chance there. Every count is held
against its exact binomial tail, and the tails share `FALSE_ALARM` (Bonferroni).
"""

from math import lgamma
from typing import Literal

import numpy as np

from pagedcheck.kernels.differential import Mismatch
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
from pagedcheck.kernels.rig import Rig
from pagedcheck.reference.kernels.arrays import Array
from pagedcheck.reference.kernels.rejection import Options, Question
from pagedcheck.spec.kernel_cases import PLACEHOLDER, Sampling

FALSE_ALARM = 1e-6
"""The most that the chance is, for one case, of blaming a correct sampler."""
# Far apart, so that a mistake in how they are combined moves many tokens.
_TARGET = np.array([0.5, 0.3, 0.15, 0.05])
_DRAFTER = np.array([0.8, 0.05, 0.1, 0.05])
_TEMPERATURE = 0.5
family = Family(takes=Sampling, feature="spec", is_composite=True)


def binomial_tail(count: int, trials: int, chance: float) -> float:
    """Twice the chance of a count this far out on its side: a two-sided p-value."""
    counts = np.arange(trials + 1)
    ways = np.array([lgamma(trials + 1) - lgamma(k + 1) - lgamma(trials - k + 1) for k in counts])
    mass = np.exp(ways + counts * np.log(chance) + (trials - counts) * np.log1p(-chance))
    return float(2 * min(mass[: count + 1].sum(), mass[count:].sum()))


def _questions(case: Sampling, random: np.random.Generator) -> list[Question]:
    size, steps = len(_TARGET), case.drafts + case.placeholders
    ranks = np.array([random.permutation(size) for _ in range(steps + 1)])
    target, drafter = _TARGET[ranks], _DRAFTER[ranks[:-1]]
    passed_on = drafter if case.draft_probabilities else None
    questions = []
    for _ in range(case.samples):
        drafts = tuple(int(random.choice(size, p=row)) for row in drafter[: case.drafts])
        padded = drafts + (PLACEHOLDER,) * case.placeholders
        questions.append(Question(padded, _TEMPERATURE, target, passed_on))
    return questions


def first_deviation(target: Array, outputs: list[list[int]]) -> str | None:
    if silent := outputs.count([]):  # With no tokens to count, any distribution would fit.
        return f"{silent} of {len(outputs)} requests emit no token."
    for place, row in enumerate(target):
        tokens = [output[place] for output in outputs if len(output) > place]
        for token, chance in enumerate(row):
            count = tokens.count(token)
            if (tail := binomial_tail(count, len(tokens), chance)) < FALSE_ALARM / target.size:
                return (
                    f"Of {len(tokens)} tokens emitted at place {place}, {count} are token {token},"
                    f" where the target distribution expects {chance * len(tokens):.0f}"
                    f" (p = {tail:.0e})."
                )
    return None


def follows_target(sampler: Sampler, case: Sampling, rig: Rig) -> None:
    questions = _questions(case, np.random.default_rng([case.seed, 1]))
    outputs = sampler(rig, questions, Options(case.seed, None, case.method == "block"))
    if deviation := first_deviation(questions[0].target, outputs):
        what = "padded" if case.placeholders else "unpadded"
        raise Mismatch(what, deviation, "kernel.keeps-distribution")


def _cases(samples: int, method: Literal["standard", "block"] = "standard") -> tuple[Sampling, ...]:
    return tuple(
        Sampling(samples, drafts, placeholders, draft_probabilities, method)
        for draft_probabilities in (False, True)
        for drafts, placeholders in ((2, 0), (1, 1), (0, 2))
    )


@family.test(
    "block-distribution",
    files=V2_FILES,
    cases=_cases(400, "block"),
    only_with=BLOCK_MARKER,
    is_optional=True,
)
@family.test("distribution", files=V2_FILES, cases=_cases(400))
def distribution(case: Sampling, rig: Rig) -> None:
    follows_target(sample_v2, case, rig)


@family.test("v1-distribution", files=V1_FILES, cases=_cases(400), only_with=V1_MARKER)
def v1_distribution(case: Sampling, rig: Rig) -> None:
    follows_target(sample_v1, case, rig)
