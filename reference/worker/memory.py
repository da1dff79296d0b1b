"""KV memory whose slots hold stamps."""

from typing import Protocol

from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.oracle import UNWRITTEN


class Reader(Protocol):
    must_reread: bool


class Block:
    __slots__ = ("draft", "group", "holds_state_bytes", "readers", "target")

    def __init__(self) -> None:
        self.group = -1
        self.target: list[int] = []
        """One stamp for each position, or a single one for a recurrent state."""
        self.draft: list[int] = []
        self.holds_state_bytes = False
        """Read as attention KV, the bytes of a recurrent state can be NaN, which no mask hides."""
        self.readers: set[Reader] = set()

    def snapshot(self) -> "Block":
        copy = Block()
        copy.fill_from(self)
        return copy

    def fill_from(self, source: "Block") -> None:
        self.group, self.holds_state_bytes = source.group, source.holds_state_bytes
        self.target, self.draft = list(source.target), list(source.draft)

    def holds_same(self, other: "Block") -> bool:
        return (self.group, self.target, self.draft) == (other.group, other.target, other.draft)


class Memory:
    """A read is told of once. It stays good until someone else writes that block, so a step
    costs what it changed and not the length of its context.
    """

    def __init__(self, layout: Layout) -> None:
        self.blocks = [Block() for _ in range(layout.node.num_blocks)]
        self._slots = [group.block_size if group.follows_tokens else 1 for group in layout.groups]
        if layout.config.is_tiered:  # Its resident pages and hot regions share the pool.
            self._slots += [layout.groups[0].block_size, 1]
        self.log: list[tuple[int, str, Block]] | None = None
        """Set to a list to keep each write, with what the block held before it."""

    def open(self, block_id: int, group: int, writer: str, owner: Reader | None = None) -> Block:
        """Prepare a block for writes as part of `group`."""
        block = self._disturb(block_id, writer, owner)
        if block.group != group:
            block.group, block.target, block.draft = group, self._blank(group), self._blank(group)
        return block

    def overwrite(self, block_id: int, source: Block, writer: str) -> None:
        self._disturb(block_id, writer, None).fill_from(source)

    def _disturb(self, block_id: int, writer: str, owner: Reader | None) -> Block:
        block = self.blocks[block_id]
        if self.log is not None:
            self.log.append((block_id, writer, block.snapshot()))
        readers = block.readers
        if len(readers) != 1 or owner not in readers:
            for reader in readers:
                if reader is not owner:
                    reader.must_reread = True
            block.readers = set() if owner is None else {owner}
        return block

    def stamps(self, block: int, group: int, draft: bool = False) -> list[int]:
        return self._stamps(Block() if block == NULL_BLOCK else self.blocks[block], group, draft)

    def _stamps(self, block: Block, group: int, draft: bool) -> list[int]:
        if block.group != group:
            return self._blank(group)
        return block.draft if draft else block.target

    def _blank(self, group: int) -> list[int]:
        return [UNWRITTEN] * self._slots[group]

    def blame(self, block: int, group: int, offset: int, draft: bool = False) -> str:
        now = self._stamps(self.blocks[block], group, draft)[offset]
        for written, writer, before in reversed(self.log or ()):
            if written == block and self._stamps(before, group, draft)[offset] != now:
                return writer
        return ""
