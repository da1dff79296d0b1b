"""The sparse layers of a HiSparse model. Their KV is written to resident pages on the GPU, spilled
to a host pool, and read back through a request's hot region once a page has been taken away.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from pagedcheck.simulator.memory import Block, Memory
from pagedcheck.simulator.observer import Observer
from pagedcheck.simulator.row import Pass
from pagedcheck.simulator.story import REJECTED
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.protocols.engine import Step
from pagedcheck.spec.protocols.transfers import Spill

RESIDENT, HOT = 1, 2
"""Their groups in memory. The one group of the configuration is the indexer's."""


@dataclass
class _Pages:
    host: list[int] = field(default_factory=list)
    hot: list[int] = field(default_factory=list)
    resident: dict[int, int] = field(default_factory=dict)


class Tiers:
    def __init__(self, layout: Layout, memory: Memory, observer: Observer) -> None:
        assert layout.config.connector is not None
        self.memory = memory
        self.observer = observer
        self.size = layout.groups[0].block_size
        self.hot_blocks = layout.config.connector.hot_blocks
        self.host: defaultdict[int, Block] = defaultdict(Block)
        self.pages: dict[str, _Pages] = {}
        self.spills: Sequence[Spill] = ()

    def run(self, step: Step, parts: Sequence[Pass]) -> list[int]:
        """Returns the spills that have ended. Like the real worker, it makes each a step late."""
        tiering = step.tiering
        assert tiering is not None
        for spill in self.spills:
            self.observer.saw("spilled page")
            self.host[spill.host] = self.memory.blocks[spill.resident].snapshot()
        ended, self.spills = [spill.job for spill in self.spills], tiering.spills
        for work, part in zip(step.work, parts, strict=True):
            if work.tokens is not None:
                self.pages[work.request] = _Pages()
            pages = self.pages[work.request]
            pages.host += tiering.host_blocks.get(work.request, ())
            pages.resident.update(tiering.residency.get(work.request, {}))
            pages.hot += tiering.hot_blocks.get(work.request, ())
            self._write(part, pages)
        for part in parts:
            self._read(part, self.pages[part.row.name], tiering.all_resident)
        return ended

    def _write(self, part: Pass, pages: _Pages) -> None:
        for position in range(part.start, part.end):
            page, offset = divmod(position, self.size)
            if (block := pages.resident.get(page, NULL_BLOCK)) == NULL_BLOCK:
                self._fail(part, "no resident page", f"writes page {page}, which is not resident")
            stamp = part.row.story.stamps[position] if position < part.good_end else REJECTED
            self.memory.open(block, RESIDENT, part.writer).target[offset] = stamp
        for block in pages.hot:
            mark = self.observer.stamps.of_request(part.row.name)
            self.memory.open(block, HOT, part.writer).target[0] = mark

    def _read(self, part: Pass, pages: _Pages, all_resident: bool) -> None:
        for page in range(rules.blocks_for(part.good_end, self.size)):
            if (block_id := pages.resident.get(page, NULL_BLOCK)) != NULL_BLOCK:
                tier, block = "resident", self.memory.blocks[block_id]
            elif all_resident or not self._has_hot_region(part, pages):
                self._fail(part, "no way to the host", f"can't fetch page {page} from the host")
            else:
                self.observer.saw("page read from the host")
                tier, block_id = "host", pages.host[page]
                block = self.host[block_id]
            start = page * self.size
            truth = part.row.story.stamps[start : min(start + self.size, part.good_end)]
            if block.group != RESIDENT or block.target[: len(truth)] != truth:
                what = f"reads page {page} from {tier} block {block_id}, which holds other KV"
                self._fail(part, f"{tier} page", what)

    def _has_hot_region(self, part: Pass, pages: _Pages) -> bool:
        mark = self.observer.stamps.of_request(part.row.name)
        own = {block for block in pages.hot if self.memory.stamp(block, HOT, 0) == mark}
        return len(own - {NULL_BLOCK}) >= self.hot_blocks

    def _fail(self, part: Pass, signature: str, what: str) -> NoReturn:
        message = f"A sparse layer of {part.row.name!r} {what}."
        self.observer.fail("content.target-kv", signature, message)
