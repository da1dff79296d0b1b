"""The requests of the step that runs, and what the model's parts note about them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from pagedcheck.spec.observations.worker import Inputs, WorkerObservation
from pagedcheck.spec.protocols.worker import Model

NEEDED_BY = ("runner",)
HIDDEN_SIZE = 64


class Hidden(NamedTuple):
    """A row of hidden states, which the runner carries to the sampler and to the drafter."""

    request: int = 0
    """Its number. Padding has none."""
    position: int = 0
    """Of the last token that went into it."""
    stamp: int = -1
    guesses: int = 0
    """How many passes of a drafter it has been through."""


def to_tensor(rows: Sequence[Sequence[int]], like: Any) -> Any:
    """Whole numbers below 2**24 are exact in float32."""
    array = np.zeros((len(rows), HIDDEN_SIZE), np.float32)
    if rows:
        array[:, : len(rows[0])] = rows
    tensor = torch.from_numpy(array)
    return tensor if like.is_cpu else tensor.cuda()


def from_tensor(tensor: Any, columns: int) -> list[list[int]]:
    rows: list[list[int]] = tensor[:, :columns].int().tolist()
    return rows


def hidden_rows(tensor: Any) -> list[Hidden]:
    return [Hidden(*row) for row in from_tensor(tensor, len(Hidden._fields))]


class BatchRow:
    """One request in one step."""

    def __init__(self, name: str, number: int, model: Model, right_drafts: int) -> None:
        self.name, self.number, self.model = name, number, model
        self.tokens, self.stamps = model.tokens, model.stamps
        self.right_drafts = right_drafts
        """How many of the drafts that are made in this step are to be right."""
        self.placeholders = 0
        """Its last rows, if they pad the end of a prompt. The sampler rejects them unseen."""
        self.inputs = Inputs(name)
        self.seen: list[WorkerObservation] = []
        self.saved_a_checkpoint = False

    def token(self, position: int) -> int | None:
        return self.tokens[position] if 0 <= position < len(self.tokens) else None

    def has(self, stamp: int, position: int) -> bool:
        return 0 <= position < len(self.stamps) and stamp == self.stamps[position]


class ModelBatch:
    """One for each engine. A dummy run has no rows."""

    def __init__(self, has_states: bool) -> None:
        self.has_states = has_states
        self.scheduled: dict[str, BatchRow] = {}
        self.rows: list[BatchRow | None] = []
        """In the runner's order."""
        self.by_number: dict[int, BatchRow] = {}
        self.query_start_loc: Any = None
        self.draft_passes = 0
        self.adapters: Any = None
        """The runner's last `LoRAMapping`."""
        self.media: list[str] = [""]
        """The names of the items, by the numbers that stand for them in a tensor."""
        self.writers: dict[tuple[str, int, int], str] | None = None
        """For a report: the request that wrote each layer's block and offset in this step."""

    def begin(self, input_batch: Any) -> None:
        self.rows = [self.scheduled.get(name) for name in input_batch.req_ids]
        self.by_number = {row.number: row for row in self.rows if row}
        self.query_start_loc, self.draft_passes = input_batch.query_start_loc, 0

    def clear(self) -> None:
        self.scheduled, self.rows, self.by_number = {}, [], {}

    def spans(self, query_start_loc: Any) -> Iterator[tuple[BatchRow, int, int]]:
        """Each request, with where its tokens begin and end."""
        starts = query_start_loc.tolist() if self.rows else ()
        for row, (start, end) in zip(self.rows, pairwise(starts), strict=False):
            if row is not None:
                yield row, start, end


class Tokens:
    """The rows of one forward pass, as its layers see them."""

    def __init__(self, positions: list[int], stamp: int) -> None:
        self.positions = positions
        self.owners: list[BatchRow | None] = [None] * len(positions)
        self.stamps = [stamp] * len(positions)
        """What to write."""
        self.sound_layers = [0] * len(positions)
        """How many layers have read the right KV for each."""
