"""M-RoPE: positions in three dimensions, which the runner keeps for each request.

Each media item shifts all positions of its request by one, and within an item the dimensions
differ. So another request's positions, or another dimension's, are wrong.
"""

from collections.abc import Sequence
from typing import Any

import torch

from pagedcheck.adapters.engine.model.batch import BatchRow
from pagedcheck.spec.scenario import Arrive

NEEDED_BY = ("runner",)
DIMENSIONS = 3
_WRONG_POSITION = -1
"""Stands for a position whose dimensions disagree."""


def of_prompt(length: int, features: Sequence[Any]) -> tuple[Any, int]:
    """Its positions, and the shift of those that follow."""
    positions = torch.arange(length).repeat(DIMENSIONS, 1) + len(features)
    axes = torch.arange(DIMENSIONS)[:, None]
    for place in (feature.mm_position for feature in features):
        positions[:, place.offset : place.offset + place.length] += axes
    return positions, len(features)


def indices(row: BatchRow, given: Sequence[Sequence[int]]) -> list[int]:
    """Of these tokens in their request. vLLM leaves stale positions in placeholders, harmlessly."""
    num_real = max(len(given) - row.placeholders, 1)
    real = [_index(row.model.arrive, each) for each in given[:num_real]]
    return real + [real[-1] + 1 + step for step in range(len(given) - len(real))] if real else []


def _index(arrive: Arrive, given: Sequence[int]) -> int:
    position = given[0] - len(arrive.media)
    is_media = any(item.offset <= position < item.end for item in arrive.media)
    is_right = all(value == given[0] + axis * is_media for axis, value in enumerate(given))
    return position if is_right else _WRONG_POSITION
