"""The attention layers of the simulated model: the target's, and the drafter's."""

from pagedcheck.reference.worker.memory import Memory
from pagedcheck.reference.worker.row import Pass, Row
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.observations.worker import Layer, Read, StateBytes
from pagedcheck.spec.oracle import FAILED, GUESSED, REJECTED
from pagedcheck.spec.protocols.engine import Step, Work
from pagedcheck.spec.protocols.worker import Host


class Attention:
    def __init__(self, layout: Layout, memory: Memory, host: Host) -> None:
        self.layout = layout
        self.memory = memory
        self.host = host
        groups = [(i, group) for i, group in enumerate(layout.groups) if group.follows_tokens]
        self.groups = [(i, group) for i, group in groups if group.kind != "draft-window"]
        self.draft_windows = [(i, group) for i, group in groups if group.kind == "draft-window"]
        self.early_readers = [(i, group) for i, group in groups if group.reads_first]
        self.draft_group = layout.draft_group if layout.lookahead.has_kv else 0
        self.scratch = [(i, group) for i, group in enumerate(layout.groups) if group.fixed_blocks]

    def before_writes(self, step: Step, parts: list[Pass]) -> None:
        for work, part in zip(step.work, parts, strict=True) if self.scratch else ():
            self._use_scratch(work, part)
        for index, group in self.early_readers:
            for part in parts:
                self._read(part.row, "convolution", index, group.first_read(part.start), part.start)

    def _use_scratch(self, work: Work, part: Pass) -> None:
        """Cross-attention and a compressor's ring get their blocks whole at admission. Each bears
        the name of the request that last filled it.
        """
        row = part.row
        for index, group in self.scratch:
            # A ring has the last few tokens, of which a hit or a load needs none. Cross-attention
            # is filled from the encoder's output.
            fills = work.tokens is not None if group.kind == "ring" else bool(work.encodes)
            for block in row.tables[index][: group.fixed_blocks]:
                if fills:
                    self.memory.open(block, index, part.writer).target[0] = row.model.own_stamp()
                found = list(self.memory.stamps(block, index))
                self.host.observe(Read(row.name, "scratch", index, 0, [block], found))

    def write(self, part: Pass, skip_drafts: bool) -> None:
        good_end = part.good_end
        stamps = part.row.stamps[part.start : good_end]
        if good_end < part.end:
            stamps += [REJECTED] * (part.end - good_end)
        self.write_target(part, stamps)
        if self.layout.lookahead.has_kv:
            self._write_drafts(part, skip_drafts)
            for index, _ in self.draft_windows:
                self._write_draft_window(part, index, skip_drafts)

    def write_target(self, part: Pass, stamps: list[int]) -> None:
        replayed = part.row.replayed_until - part.start
        for index, group in self.groups:
            if replayed > 0 and group.is_cached:
                self._store(part, index, part.start + replayed, stamps[replayed:])
            else:
                self._store(part, index, part.start, stamps)

    def _write_draft_window(self, part: Pass, group: int, skip_drafts: bool) -> None:
        """Its KV is a projection of the target's, so it is stamped alike. Null blocks take none."""
        end = self._draft_end(part, skip_drafts)
        stamps = part.row.stamps[part.start : part.good_end]
        stamps += [GUESSED] * (end - part.good_end)
        self._store(part, group, part.start, stamps)
        # It is read only when drafts are made, so nothing carries over.
        part.row.must_reread = True

    def _write_drafts(self, part: Pass, skip_drafts: bool) -> None:
        row, ahead = part.row, self.layout.lookahead
        # A position's draft KV is final once the tokens that it reads ahead are known. After a
        # sampling step the drafter comes back to the rest; after a prefill chunk it never does.
        first = min(row.draft_final, part.start)
        final = max(min(len(row.tokens) - ahead.depth, part.good_end), first)
        end = self._draft_end(part, skip_drafts)
        stamps = row.stamps[first + ahead.depth : final + ahead.depth]
        stamps += [GUESSED] * (end - final)
        self._store(part, self.draft_group, first, stamps, draft=True)
        row.draft_final = final if part.samples else part.end
        if row.draft_final > final:
            row.must_reread = True

    def _draft_end(self, part: Pass, skip_drafts: bool) -> int:
        """Where the drafter's writes end. Not every drafter fills the slots reserved for it."""
        ahead, limit = self.layout.lookahead, self.layout.max_model_len
        if ahead.provisional:  # Each MTP module makes its draft from the accepted rows.
            return part.good_end
        if ahead.reads and not ahead.depth:  # All drafts at once, after the accepted rows.
            # These run on past the context limit, to the end of its block.
            size = self.layout.groups[self.draft_group].block_size
            end = part.good_end + (0 if skip_drafts else ahead.slots)
            return min(end, rules.blocks_for(limit, size) * size)
        # A pass over all rows, rejected ones too, makes the first draft. Each later one adds a row.
        later = 0 if skip_drafts else ahead.slots - 1
        return min(max(part.end, part.good_end + later) + ahead.inputs, limit)

    def _store(
        self, part: Pass, group: int, start: int, stamps: list[int], draft: bool = False
    ) -> None:
        row, done = part.row, 0
        table, size = row.tables[group], self.layout.groups[group].block_size
        entry, offset = divmod(start, size)
        while done < len(stamps):
            block = self.memory.open(table[entry], group, part.writer, row)
            if table[entry] == NULL_BLOCK:
                row.must_reread = True
            if block.holds_state_bytes and not draft:
                block.holds_state_bytes = False
                self.host.observe(StateBytes(row.name, table[entry], entry * size))
            piece = stamps[done : done + size - offset]
            (block.draft if draft else block.target)[offset : offset + len(piece)] = piece
            done, entry, offset = done + len(piece), entry + 1, 0

    def reads_failed_load(self, part: Pass) -> bool:
        """Read all that the pass attends to. Stops with True at the remains of a failed load."""
        row, prompt_len = part.row, part.row.model.prompt_len
        row.must_reread = False
        for index, group in self.groups:
            first = group.first_read(part.start)
            if group.kind == "replayed-window":
                first = max(first, row.admitted_at)
            elif gap := group.gap(part.start, prompt_len):
                self._read(row, "attention", index, 0, prompt_len)
                first = gap.stop * group.block_size
            if FAILED in self._read(row, "attention", index, first, part.good_end):
                return True
        for index, group in self.draft_windows if part.samples else ():
            self.host.saw("draft window read")
            self._read(row, "draft-window", index, group.first_read(part.good_end), part.good_end)
        if self.layout.lookahead.has_kv:
            first = self.layout.groups[self.draft_group].first_read(part.start)
            self._read(row, "drafter", self.draft_group, first, row.draft_final)
        return False

    def _read(self, row: Row, layer: Layer, group: int, start: int, end: int) -> list[int]:
        size, stamps = self.layout.groups[group].block_size, []
        blocks = row.tables[group][start // size : rules.blocks_for(end, size)]
        for block in blocks:
            self.memory.blocks[block].readers.add(row)
            stamps += self.memory.stamps(block, group, layer == "drafter")
        if stamps := stamps[start % size : start % size + max(end - start, 0)]:
            self.host.observe(Read(row.name, layer, group, start, blocks, stamps))
        return stamps
