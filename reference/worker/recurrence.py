"""The recurrent layers of the simulated model, which follow vLLM's Mamba "align" kernels.

A step runs in the table entry of its last token, so the live state is first copied there. With
drafts it leaves one state for each prefix of them, in consecutive entries. Afterwards, the state
at a block boundary that the accepted tokens reached is copied to the entry that ends there.
"""

from collections.abc import Sequence

from pagedcheck.reference.worker.memory import Memory
from pagedcheck.reference.worker.row import Pass
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.observations.worker import Read
from pagedcheck.spec.oracle import FAILED, REJECTED
from pagedcheck.spec.protocols.engine import StateCheckpoint
from pagedcheck.spec.protocols.worker import Host


class Recurrence:
    def __init__(self, layout: Layout, memory: Memory, host: Host) -> None:
        self.layout = layout
        self.memory = memory
        self.host = host
        self.groups = [(i, g.block_size) for i, g in enumerate(layout.groups) if g.kind == "mamba"]

    def run(self, parts: list[Pass], checkpoints: Sequence[StateCheckpoint] | None) -> None:
        self.read(parts, moving=False)
        for part in parts:
            self._write(part, finds_checkpoint=checkpoints is None)
        for checkpoint in checkpoints or ():
            self._export(checkpoint, parts)

    def read(self, parts: list[Pass], moving: bool) -> None:
        """A state that changes its block is read before the forward pass, and whatever reaches the
        old one later is lost.
        """
        for part in parts:
            row = part.row
            for index, size in self.groups if part.start else ():
                entry = row.state_entry.get(index, rules.state_index(part.start, size))
                if moving == (entry != rules.state_index(part.end, size)):
                    block = row.tables[index][entry + row.state_offset.get(index, 0)]
                    found, position = list(self.memory.stamps(block, index)), part.start - 1
                    self.host.observe(Read(row.name, "state", index, position, [block], found))
                    part.has_failed_state |= FAILED in found

    def _write(self, part: Pass, finds_checkpoint: bool) -> None:
        row = part.row
        states = row.stamps[part.real_end - 1 : part.good_end]
        states += [REJECTED] * (part.end - part.good_end)
        for index, size in self.groups:
            entry = rules.state_index(part.end, size)
            if finds_checkpoint and self.layout.config.checkpoint_alignment:
                self._save_checkpoint(part, index, size)
            for offset, stamp in enumerate(states):
                self._store(part, index, entry + offset, stamp)
            row.state_entry[index], row.state_offset[index] = entry, part.good_end - part.real_end
            boundary = rules.round_down(part.good_end, size)
            if boundary >= part.real_end:
                home = rules.state_index(boundary, size)
                self._store(part, index, home, states[boundary - part.real_end])
                if home == entry:
                    row.state_offset[index] = 0

    def _save_checkpoint(self, part: Pass, group: int, size: int) -> None:
        """Some kernels also save the state that a resend of a chunk's tokens would resume from.
        It goes to the entry before the running one, if the table has a block there.
        """
        layout, entry = self.layout, rules.state_index(part.end, size) - 1
        position = rules.reusable_prefix(part.end, layout.lookahead.depth, layout.hit_alignment)
        is_prefill = part.real_end == part.end and part.start % layout.hash_block_size == 0
        if not is_prefill or position <= part.start or entry < part.start // size:
            return
        is_aligned = (position - part.start) % layout.config.checkpoint_alignment == 0
        if is_aligned and part.row.tables[group][entry] != NULL_BLOCK:
            self.host.saw("checkpoint inside a chunk")
            self._store(part, group, entry, part.row.stamps[position - 1])

    def _export(self, checkpoint: StateCheckpoint, parts: list[Pass]) -> None:
        [part] = (part for part in parts if part.row.name == checkpoint.request)
        self.host.saw("checkpoint inside a chunk")
        stamp = part.row.stamps[part.start + checkpoint.offset - 1]
        self._fill(checkpoint.block, checkpoint.group, part, stamp)

    def _store(self, part: Pass, group: int, entry: int, stamp: int) -> None:
        self._fill(part.row.tables[group][entry], group, part, stamp)

    def _fill(self, block_id: int, group: int, part: Pass, stamp: int) -> None:
        block = self.memory.open(block_id, group, part.writer)
        block.target[0] = FAILED if part.has_failed_state else stamp
        block.holds_state_bytes = True
