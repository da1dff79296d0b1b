"""The scenario grammar as Hypothesis strategies."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import cache
from unittest.mock import patch

from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

from pagedcheck.properties.generate.histories import draw_scenario
from pagedcheck.spec.choices import Choices
from pagedcheck.spec.features import FEATURES
from pagedcheck.spec.scenario import Scenario


def seed_alone() -> AbstractContextManager[object]:
    """Hypothesis also draws constants from whichever modules are loaded, so a seed would not give
    the same examples in a process that has done other work. In this context it does.
    """
    none = getattr(providers, "_local_constants", None)
    return patch.object(providers, "_get_local_constants", lambda: none, create=True)


_integers = cache(st.integers)


class HypothesisChoices(Choices):
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def integer(self, low: int, high: int) -> int:
        return low if low == high else self._draw(_integers(low, high))


@st.composite
def scenarios(draw: st.DrawFn, features: Collection[str] = FEATURES) -> Scenario:
    return draw_scenario(HypothesisChoices(draw), features)
