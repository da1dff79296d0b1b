"""KV memory whose slots hold stamps."""

from typing import Protocol

from pagedcheck.simulator.story import UNWRITTEN
from pagedcheck.spec.layout import Layout


class Reader(Protocol):
    must_verify: bool


class Block:
    __slots__ = ("draft", "group", "holds_state_bytes", "readers", "target", "writer")

    def __init__(self) -> None:
        self.group = -1
        self.target: list[int] = []
        """One stamp for each position, or a single one for a recurrent state."""
        self.draft: list[int] = []
        self.holds_state_bytes = False
        """Read as attention KV, the bytes of a recurrent state can be NaN, which no mask hides."""
        self.writer = ""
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
    """A read is verified once. It stays good until someone else writes that block, so a step
    costs what it changed and not the length of its context.
    """

    def __init__(self, layout: Layout) -> None:
        self.blocks = [Block() for _ in range(layout.node.num_blocks)]
        self._slots = [1 if group.kind == "mamba" else group.block_size for group in layout.groups]
        self.written: list[int] | None = None
        """Set to a list to have writes logged."""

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
        block.writer = writer
        if self.written is not None:
            self.written.append(block_id)
        readers = block.readers
        if len(readers) != 1 or owner not in readers:
            for reader in readers:
                if reader is not owner:
                    reader.must_verify = True
            block.readers = set() if owner is None else {owner}
        return block

    def stamp(self, block_id: int, group: int, offset: int, draft: bool = False) -> int:
        block = self.blocks[block_id]
        if block.group != group:
            return UNWRITTEN
        return (block.draft if draft else block.target)[offset]
