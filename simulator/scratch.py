"""Layers whose blocks are given whole at admission: cross-attention, and a compressor's ring."""

from pagedcheck.simulator.memory import Memory
from pagedcheck.simulator.observer import Observer
from pagedcheck.simulator.row import Pass
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.protocols.engine import Work


class Scratch:
    def __init__(self, layout: Layout, memory: Memory, observer: Observer) -> None:
        self.memory = memory
        self.observer = observer
        self.groups = [(i, group) for i, group in enumerate(layout.groups) if group.fixed_blocks]

    def run(self, part: Pass, work: Work) -> None:
        """Each block bears the name of the request that last filled it."""
        row = part.row
        for index, group in self.groups:
            # A ring has the last few tokens, of which a hit or a load needs none. Cross-attention
            # is filled from the encoder's output.
            fills = work.tokens is not None if group.kind == "ring" else bool(work.encodes)
            for block_id in row.tables[index][: group.fixed_blocks]:
                mark = self.observer.stamps.of_request(row.name)
                if fills:
                    self.memory.open(block_id, index, part.writer).target[0] = mark
                if block_id == NULL_BLOCK or self.memory.stamp(block_id, index, 0) != mark:
                    writer = self.memory.blame(block_id, index, 0)
                    self.observer.fail(
                        "content.scratch",
                        group.kind,
                        f"Request {row.name!r} reads its {group.kind} block {block_id}, which it"
                        f" has not filled{f', or which {writer} has overwritten' * bool(writer)}.",
                        [block_id],
                        writer=writer,
                    )
