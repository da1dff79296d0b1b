"""KV memory whose slots hold stamps."""

from typing import Protocol

from pagedcheck.simulator.story import UNWRITTEN
from pagedcheck.spec.layout import Layout


class Reader(Protocol):
    must_verify: bool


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

    def stamp(self, group: int, offset: int, draft: bool) -> int:
        if self.group != group:
            return UNWRITTEN
        return (self.draft if draft else self.target)[offset]

    def holds_same(self, other: "Block") -> bool:
        return (self.group, self.target, self.draft) == (other.group, other.target, other.draft)


class Memory:
    """A read is verified once. It stays good until someone else writes that block, so a step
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
            block.group = group
            block.target = [UNWRITTEN] * self._slots[group]
            block.draft = [UNWRITTEN] * self._slots[group]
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
                    reader.must_verify = True
            block.readers = set() if owner is None else {owner}
        return block

    def stamp(self, block_id: int, group: int, offset: int, draft: bool = False) -> int:
        return self.blocks[block_id].stamp(group, offset, draft)

    def blame(self, block_id: int, group: int, offset: int, draft: bool = False) -> str:
        """Who made a slot what it is. Known only while writes are logged."""
        now = self.stamp(block_id, group, offset, draft)
        for written, writer, before in reversed(self.log or ()):
            if written == block_id and before.stamp(group, offset, draft) != now:
                return writer
        return ""
