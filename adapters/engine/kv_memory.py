"""The real cache's stamps, as they were when the step that retired last had run."""

from typing import Any, NamedTuple

import numpy as np

from pagedcheck.adapters.engine.model.layer import STAMP, TAG, Layer
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.oracle import UNWRITTEN

NEEDED_BY = ("runner",)


class Snapshot(NamedTuple):
    contents: dict[Layer, Any]
    writers: dict[tuple[str, int, int], str]


class KvMemory:
    def __init__(self, by_group: list[Layer], draft_layer: Layer | None) -> None:
        self.by_group, self.draft_layer = by_group, draft_layer
        self.layers = [*by_group, *filter(None, [draft_layer])]
        self.log: list[tuple[int, str, Any]] | None = None
        self.now = self.snapshot({})
        self.writers: dict[tuple[str, int, int], str] = {}

    def snapshot(self, writers: dict[tuple[str, int, int], str]) -> Snapshot:
        return Snapshot({layer: layer.snapshot() for layer in self.layers}, writers)

    def advance(self, snapshot: Snapshot, when: str) -> None:
        for layer, slots in snapshot.contents.items() if self.log is not None else ():
            changed = (slots != self.now.contents[layer]).any(-1)
            for block, offset in np.argwhere(changed).tolist():
                place = layer.layer_name, block, offset
                # What no layer wrote, the runner has zeroed or copied.
                others = (who for (_, b, _), who in snapshot.writers.items() if b == block)
                who = snapshot.writers.get(place) or next(others, "a copy or the zeroing")
                self.writers[place] = writer = f"{who} {when}"
                assert self.log is not None
                self.log.append((block, writer, None))
        self.now = snapshot

    def changed_blocks(self, snapshot: Snapshot) -> list[int]:
        pairs = ((slots, self.now.contents[layer]) for layer, slots in snapshot.contents.items())
        return sorted({int(b) for new, old in pairs for b in np.argwhere(new != old)[:, 0]})

    def _layer(self, group: int, draft: bool) -> Layer:
        return self.draft_layer if draft and self.draft_layer else self.by_group[group]

    def stamps(self, block: int, group: int, draft: bool = False) -> list[int]:
        layer = self._layer(group, draft)
        slots = self.now.contents[layer][block].tolist()
        is_own = (slot[TAG] == layer.tag and block != NULL_BLOCK for slot in slots)
        return [slot[STAMP] if own else UNWRITTEN for slot, own in zip(slots, is_own, strict=True)]

    def blame(self, block: int, group: int, offset: int, draft: bool = False) -> str:
        return self.writers.get((self._layer(group, draft).layer_name, block, offset), "")
