"""The scenario grammar as Hypothesis strategies."""

from collections.abc import Collection
from functools import cache

from hypothesis import strategies as st

from pagedcheck.properties.generate.histories import draw_scenario
from pagedcheck.spec.choices import Choices
from pagedcheck.spec.features import FEATURES
from pagedcheck.spec.scenario import Scenario

_integers = cache(st.integers)


class HypothesisChoices(Choices):
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def integer(self, low: int, high: int) -> int:
        return low if low == high else self._draw(_integers(low, high))


@st.composite
def scenarios(draw: st.DrawFn, features: Collection[str] = FEATURES) -> Scenario:
    return draw_scenario(HypothesisChoices(draw), features)
