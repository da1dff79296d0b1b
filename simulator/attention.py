"""The attention layers of the simulated model: the target's, and the drafter's."""

from pagedcheck.simulator.memory import Memory
from pagedcheck.simulator.observer import EpisodeOver, Observer
from pagedcheck.simulator.row import Pass, Row
from pagedcheck.simulator.story import FAILED, GUESSED, REJECTED
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK, Layout

_HOW_IT_CAME = {
    "hit": "took from the prefix cache",
    "loaded": "got from a connector",
    "kept": "kept from its last turn",
    "computed": "computed itself",
}


class Attention:
    def __init__(self, layout: Layout, memory: Memory, observer: Observer) -> None:
        self.layout = layout
        self.memory = memory
        self.observer = observer
        groups = [(i, group) for i, group in enumerate(layout.groups) if group.follows_tokens]
        self.groups = [(i, group) for i, group in groups if group.kind != "draft-window"]
        self.draft_windows = [(i, group) for i, group in groups if group.kind == "draft-window"]
        self.early_readers = [(i, group) for i, group in groups if group.reads_first]
        self.draft_group = layout.draft_group if layout.lookahead.has_kv else 0
        self.draft_is_stale = False

    def write(self, part: Pass, skip_drafts: bool) -> None:
        good_end = part.good_end
        stamps = part.row.story.stamps[part.start : good_end]
        if good_end < part.end:
            stamps += [REJECTED] * (part.end - good_end)
        self.write_target(part, stamps)
        if self.layout.lookahead.has_kv:
            self._write_drafts(part, skip_drafts)
            for index, group in self.draft_windows:
                self._write_draft_window(part, index, group.block_size, skip_drafts)

    def write_target(self, part: Pass, stamps: list[int]) -> None:
        replayed = part.row.replayed_until - part.start
        for index, group in self.groups:
            if replayed > 0 and group.is_cached:
                start = part.start + replayed
                self._store(part, index, group.block_size, start, stamps[replayed:], draft=False)
            else:
                self._store(part, index, group.block_size, part.start, stamps, draft=False)

    def _write_draft_window(self, part: Pass, group: int, size: int, skip_drafts: bool) -> None:
        """Its KV is a projection of the target's, so it is stamped alike. Null blocks take none."""
        end = self._draft_end(part, skip_drafts)
        stamps = part.row.story.stamps[part.start : part.good_end]
        stamps += [GUESSED] * (end - part.good_end)
        self._store(part, group, size, part.start, stamps, draft=False)
        part.row.must_verify = (
            True  # It is read only when drafts are made, so nothing carries over.
        )

    def _write_drafts(self, part: Pass, skip_drafts: bool) -> None:
        row, ahead = part.row, self.layout.lookahead
        known = part.good_end + 1 if part.samples else row.known
        # A position's draft KV is final once the tokens that it reads ahead are known. After a
        # sampling step the drafter comes back to the rest; after a prefill chunk it never does.
        first = min(row.draft_final, part.start)
        final = max(min(known - ahead.depth, part.good_end), first)
        end = self._draft_end(part, skip_drafts)
        stamps = row.story.stamps[first + ahead.depth : final + ahead.depth]
        stamps += [GUESSED] * (end - final)
        size = self.layout.groups[self.draft_group].block_size
        self._store(part, self.draft_group, size, first, stamps, draft=True)
        row.draft_final = final if part.samples else part.end
        if row.draft_final > final:
            row.must_verify = True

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
        self, part: Pass, group: int, size: int, start: int, stamps: list[int], draft: bool
    ) -> None:
        row, done = part.row, 0
        table = row.tables[group]
        entry, offset = divmod(start, size)
        while done < len(stamps):
            block = self.memory.open(table[entry], group, part.writer, row)
            if table[entry] == NULL_BLOCK:
                row.must_verify = True
            if block.holds_state_bytes and not draft:
                block.holds_state_bytes = False
                self.observer.report(
                    "content.zeroed",
                    row.origin(entry * size),
                    f"Block {table[entry]} held a recurrent state, and {row.name!r} uses it for"
                    " attention without zeroing. The kernel reads whole blocks, and NaN bytes in"
                    " the unwritten slots survive its mask.",
                    [table[entry]],
                )
            piece = stamps[done : done + size - offset]
            (block.draft if draft else block.target)[offset : offset + len(piece)] = piece
            done, entry, offset = done + len(piece), entry + 1, 0

    def read_history(self, part: Pass) -> None:
        """Verify what the layers that read before the step's writes find there."""
        for index, group in self.early_readers:
            wrong = self._first_wrong(part.row, index, group.first_read(part.start), part.start, 0)
            if wrong is not None and wrong[2] != FAILED:
                self._report(part.row, index, wrong, draft=False)
                raise EpisodeOver

    def read(self, part: Pass, failure_excused: bool) -> bool:
        """Verify all that the pass attends to. False: it read a failed load, and is excused."""
        row = part.row
        for index, group in self.groups:
            first = group.first_read(part.start)
            wrong = None
            if group.kind == "replayed-window":
                first = max(first, row.admitted_at)
            elif gap := group.gap(part.start, row.story.prompt_len):
                wrong = self._first_wrong(row, index, 0, row.story.prompt_len, 0)
                first = gap.stop * group.block_size
            wrong = wrong or self._first_wrong(row, index, first, part.good_end, 0)
            if wrong is not None:
                if wrong[2] == FAILED and failure_excused:
                    return False
                self._report(row, index, wrong, draft=False)
                raise EpisodeOver
        for index, group in self.draft_windows if part.samples else ():
            first = group.first_read(part.good_end)
            self.observer.saw("draft window read")
            if wrong := self._first_wrong(row, index, first, part.good_end, 0):
                self._report(row, index, wrong, draft=True)
        if self.layout.lookahead.has_kv and not self.draft_is_stale:
            index, depth = self.draft_group, self.layout.lookahead.depth
            first = self.layout.groups[index].first_read(part.start)
            wrong = self._first_wrong(row, index, first, row.draft_final, depth, draft=True)
            if wrong is not None:
                # Only the acceptance rate suffers, so the episode goes on. The slot may spread
                # through the cache, and reporting that too would only echo this.
                self.draft_is_stale = True
                self._report(row, index, wrong, draft=True)
        return True

    def _first_wrong(
        self, row: Row, group: int, start: int, end: int, depth: int, draft: bool = False
    ) -> tuple[int, int, int, int] | None:
        """The position, block, stamp found and stamp expected of the first wrong slot."""
        size, table, truth = (
            self.layout.groups[group].block_size,
            row.tables[group],
            row.story.stamps,
        )
        for entry in range(start // size, -(-end // size)):
            base, block_id = entry * size, table[entry]
            low, high = max(start, base), min(end, base + size)
            block = self.memory.blocks[block_id]
            block.readers.add(row)
            slots = block.draft if draft else block.target
            usable = block.group == group and block_id != NULL_BLOCK
            if usable and slots[low - base : high - base] == truth[low + depth : high + depth]:
                continue
            for position in range(low, high):
                found = self.memory.stamp(block_id, group, position - base, draft)
                if not usable or found != truth[position + depth]:
                    return position, block_id, found, truth[position + depth]
        return None

    def _report(self, row: Row, group: int, wrong: tuple[int, int, int, int], draft: bool) -> None:
        position, block_id, found, expected = wrong
        origin, describe = row.origin(position), self.observer.stamps.describe
        reader = f"The drafter of {row.name!r}" if draft else f"Request {row.name!r}"
        message = f"{reader} reads position {position}, which it {_HOW_IT_CAME[origin]},"
        offset = position % self.layout.groups[group].block_size
        writer = self.memory.blame(block_id, group, offset, draft)
        if block_id == NULL_BLOCK:
            signature, message = "null block", f"{message} from the null block."
        else:
            signature = "failed load" if found == FAILED else origin
            message += (
                f" from block {block_id}. The slot should hold {describe(expected)}, and holds"
                f" {describe(found)}{f', written by {writer}' if writer else ''}."
            )
        invariant = "content.draft-kv" if draft else "content.target-kv"
        self.observer.report(invariant, signature, message, [block_id], writer=writer)
