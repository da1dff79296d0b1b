"""The simulated worker's memory, mirrored in the tensors that vLLM lays out for a connector.

Each 32-bit word has a stamp above a label, which names its layer, its head in the whole model, and
its part of that head. So a slot is whole only if every piece of it has gone to its own place.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from pagedcheck.adapters.connectors.workers.ranks import Ranks
from pagedcheck.reference.worker.memory import Block, Memory, Reader
from pagedcheck.spec.config import MAX_TENSOR_PARALLEL
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.oracle import GARBLED, UNWRITTEN

NEEDED_BY = ("connector-workers",)
_PARTS = 4
_LABEL_BITS = 10
_LABEL = (1 << _LABEL_BITS) - 1


class _Cells(NamedTuple):
    """Of one group. The last two axes tell the target's stamp from the drafter's, and run over all
    words that hold one stamp.
    """

    places: Any
    """By block and slot."""
    labels: Any


def _pieces(spec: Any, view: Any, num_blocks: int) -> Iterator[Any]:
    """The parts of a layer's cache, each by block, slot, head and word."""
    if not hasattr(spec, "num_kv_heads"):
        for part in spec.slice_for_tp_transfer(view).values():
            words = part.view(torch.int32).numpy()
            yield words.reshape(num_blocks, 1, words.shape[1], -1)
        return
    words = view.view(torch.int32).numpy().transpose(0, 2, 1, 3)
    # The kernel's blocks may be smaller than the scheduler's.
    yield from np.split(words.reshape(num_blocks, -1, *words.shape[2:]), 2, axis=-1)


def _cells(layout: Layout, ranks: Ranks) -> list[_Cells]:
    num_ranks, size = ranks.words.shape
    views, cells = ranks.lay_out(np.arange(size, dtype=np.int32)), []
    for group in ranks.cache_configs[0].kv_cache_groups:
        places, labels = [], []
        for name, spec in group.kv_cache_specs.items():
            is_state = not hasattr(spec, "num_kv_heads")
            total = MAX_TENSOR_PARALLEL if is_state else layout.config.kv_heads
            for part, words in enumerate(_pieces(spec, views[name], layout.node.num_blocks)):
                blocks, slots, heads, width = words.shape
                pairs = words.reshape(blocks, slots, -1, 2).swapaxes(2, 3)
                for rank in range(num_ranks):
                    # Ranks that outnumber the heads have copies of them.
                    head = rank * total // num_ranks + np.arange(heads).repeat(width // 2)
                    label = (int(name.split(".")[1]) * MAX_TENSOR_PARALLEL + head) * _PARTS + part
                    places.append(pairs + rank * size)
                    labels.append(np.stack([2 * label + 1, 2 * label + 2]))
        cells.append(_Cells(np.concatenate(places, -1), np.concatenate(labels, -1)))
    return cells


class MirroredMemory(Memory):
    def __init__(self, layout: Layout, ranks: Ranks) -> None:
        super().__init__(layout)
        self.layout, self.cells = layout, _cells(layout, ranks)
        self.words = ranks.words.reshape(-1)
        self.known = self.words.copy()
        self.block_of = np.zeros(len(self.words), np.int32)
        for cells in self.cells:
            self.block_of[cells.places] = np.arange(len(cells.places)).reshape(-1, 1, 1, 1)
        self.dirty: set[int] = set()

    def _disturb(self, block_id: int, writer: str, owner: Reader | None) -> Block:
        self.dirty.add(block_id)
        return super()._disturb(block_id, writer, owner)

    def write_back(self) -> None:
        """Into the tensors, what the worker has written."""
        for block_id in self.dirty:
            block = self.blocks[block_id]
            # What another group has left in the padding would travel with the block.
            for index, cells in enumerate(self.cells):
                if index != block.group:
                    self.words[cells.places[block_id]] = 0
            if block.group >= 0:
                cells = self.cells[block.group]
                stamps = np.array([block.target, block.draft], np.int32).T[..., None]
                self.words[cells.places[block_id]] = stamps << _LABEL_BITS | cells.labels
        if self.dirty:
            self.known[:] = self.words
            self.dirty.clear()

    def read_back(self, writer: str) -> bool:
        """Out of the tensors, what others have written. Returns whether there was any."""
        changed = self.words != self.known
        if not changed.any():
            return False
        for block_id in np.unique(self.block_of[changed]).tolist():
            self._read(block_id, changed, super()._disturb(block_id, writer, None))
        self.known[:] = self.words
        return True

    def _read(self, block_id: int, changed: Any, block: Block) -> None:
        # Groups share memory, so the block is now of the one whose labels the new words have.
        found = [self.words[cells.places[block_id]] for cells in self.cells]
        fits = [
            words & _LABEL == cells.labels for words, cells in zip(found, self.cells, strict=True)
        ]
        votes = [
            (changed[cells.places[block_id]] & fit).sum()
            for cells, fit in zip(self.cells, fits, strict=True)
        ]
        # A load may fill a state and leave its padding. A copy of that page then brings along
        # what another group left there, which must not outvote the state.
        for index, fit in enumerate(fits):
            if self.layout.groups[index].kind == "mamba" and votes[index] and fit.all():
                votes[index] = len(self.words)
        group = block.group = int(np.argmax(votes)) if any(votes) else max(block.group, 0)
        stamps = found[group] >> _LABEL_BITS
        is_whole = (fits[group] & (stamps == stamps[..., :1])).all(-1)
        others = np.where(found[group].any(-1), GARBLED, UNWRITTEN)
        block.target, block.draft = np.where(is_whole, stamps[..., 0], others).T.tolist()
        is_state = self.layout.groups[group].kind == "mamba" and any(votes)
        # Ranks may disagree on a slot past a partial hit, with no byte of a state left in it.
        has_others = bool(found[group][~fits[group]].any())
        block.holds_state_bytes = is_state or (block.holds_state_bytes and has_others)
