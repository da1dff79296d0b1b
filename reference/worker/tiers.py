"""The sparse layers of a HiSparse model. Their KV is written to resident pages on the GPU, spilled
to a host pool, and read back through a request's hot region once a page has been taken away.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pagedcheck.reference.worker.memory import Memory
from pagedcheck.reference.worker.row import Pass
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.observations.worker import Layer, MissingPage, Read
from pagedcheck.spec.oracle import REJECTED
from pagedcheck.spec.protocols.engine import Step
from pagedcheck.spec.protocols.transfers import Spill
from pagedcheck.spec.protocols.worker import Host

RESIDENT, HOT = 1, 2
"""Their groups in memory. The one group of the configuration is the indexer's."""


@dataclass
class _Pages:
    host: list[int] = field(default_factory=list)
    hot: list[int] = field(default_factory=list)
    resident: dict[int, int] = field(default_factory=dict)


class Tiers:
    def __init__(self, layout: Layout, memory: Memory, host: Host) -> None:
        assert layout.config.connector is not None
        self.memory = memory
        self.host = host
        self.size = layout.groups[0].block_size
        self.hot_blocks = layout.config.connector.hot_blocks
        self.host_pool: dict[int, list[int]] = {}
        self.pages: dict[str, _Pages] = {}
        self.spills: Sequence[Spill] = ()

    def run(self, step: Step, parts: Sequence[Pass]) -> list[int]:
        """Returns the spills that have ended. Like the real worker, it makes each a step late."""
        tiering = step.tiering
        assert tiering is not None
        for spill in self.spills:
            self.host.saw("spilled page")
            self.host_pool[spill.host] = list(self.memory.stamps(spill.resident, RESIDENT))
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
                self.host.observe(MissingPage(part.row.name, page, writes=True))
            stamp = part.row.stamps[position] if position < part.good_end else REJECTED
            self.memory.open(block, RESIDENT, part.writer).target[offset] = stamp
        for block in pages.hot:
            self.memory.open(block, HOT, part.writer).target[0] = part.row.model.own_stamp()

    def _read(self, part: Pass, pages: _Pages, all_resident: bool) -> None:
        name, mark = part.row.name, part.row.model.own_stamp()
        hot = {block for block in pages.hot if self.memory.stamps(block, HOT)[0] == mark}
        for page, start in enumerate(range(0, part.good_end, self.size)):
            tier: Layer = "resident"
            stamps = self.memory.stamps(block := pages.resident.get(page, NULL_BLOCK), RESIDENT)
            if block == NULL_BLOCK and (all_resident or len(hot) < self.hot_blocks):
                self.host.observe(MissingPage(name, page, writes=False))
            elif block == NULL_BLOCK:
                self.host.saw("page read from the host")
                tier, block = "host", pages.host[page]
                stamps = self.host_pool.get(block, stamps)
            found = stamps[: part.good_end - start]
            self.host.observe(Read(name, tier, RESIDENT, start, [block], found))
