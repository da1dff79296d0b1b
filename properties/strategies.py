"""The scenario grammar as Hypothesis strategies."""

from collections.abc import Collection

from hypothesis import strategies as st

from pagedcheck.properties.choices import Choices
from pagedcheck.properties.histories import draw_scenario
from pagedcheck.spec.features import FEATURES
from pagedcheck.spec.scenario import Scenario


class HypothesisChoices(Choices):
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def integer(self, low: int, high: int) -> int:
        return self._draw(st.integers(low, high))


@st.composite
def scenarios(draw: st.DrawFn, features: Collection[str] = FEATURES) -> Scenario:
    return draw_scenario(HypothesisChoices(draw), features)
