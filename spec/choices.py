"""The source of a grammar's choices: seeded here, Hypothesis in `properties.machines`."""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Choices(ABC):
    """The grammar lists its plainest option first, which is where Hypothesis shrinks to."""

    @abstractmethod
    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""

    def pick(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def chance(self, percent: int) -> bool:
        return self.integer(0, 99) >= 100 - percent


class SeededChoices(Choices):
    def __init__(self, seed: str) -> None:
        # `random()` is the one method whose sequence Python promises never to change.
        self._random = random.Random(seed).random

    def integer(self, low: int, high: int) -> int:
        return low + int(self._random() * (high - low + 1))

    # As inherited, but for one call fewer. An episode makes hundreds of choices.

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self._random() * len(options))]

    def chance(self, percent: int) -> bool:
        return int(self._random() * 100) >= 100 - percent
