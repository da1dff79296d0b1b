"""Draws cases from a test's strategy, and says which tests a tree has no kernel for."""

from functools import lru_cache
from typing import Any

import hypothesis
from hypothesis.strategies import SearchStrategy

from pagedcheck.kernels.differential import KernelTest
from pagedcheck.kernels.rig import Missing, find
from pagedcheck.kernels.seeding import seed_alone
from pagedcheck.spec.kernel_cases import AnyCase


@lru_cache(maxsize=32)
def draw(strategy: SearchStrategy[Any], count: int, seed: str) -> list[AnyCase]:
    """Distinct cases, which depend only on the arguments and on Hypothesis's version."""
    cases: dict[AnyCase, None] = {}

    # Hypothesis starts with the plainest cases, and often repeats one with a small change. A
    # case costs far more to run than to draw, so only every third is kept.
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=3 * count,
        deadline=None,
        database=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def collect(case: AnyCase) -> None:
        cases[case] = None

    with seed_alone():
        collect()
    return list(cases)[::-3][::-1]


def absence(test: KernelTest, device: str = "cpu") -> str | None:
    """Why this test can't run on the loaded tree, if that is so and is no error."""
    if test.needs_host_memory and device != "cpu":
        return "its pool does not fit a GPU, so it runs only with --device cpu"
    try:
        if test.only_with is not None:
            find(test.only_with)
    except Missing as missing:
        return str(missing)
    return None
