"""The block pool: reference counts, the prefix cache, and least-recently-used eviction."""

from collections import OrderedDict
from collections.abc import Iterable

from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.protocols.engine import BlocksRemoved, CacheCleared, CacheEvent

Key = tuple[int, int]
"""A cache group and a block hash."""


class BlockPool:
    def __init__(self, num_blocks: int) -> None:
        self.references = dict.fromkeys(range(num_blocks), 0)
        # Next to be taken comes first. A free block keeps its keys until it is taken.
        self.free = OrderedDict.fromkeys(range(1, num_blocks))
        # Two requests may compute the same prefix at once, so a key can have several blocks.
        self.blocks_by_key: dict[Key, list[int]] = {}
        self.keys_by_block: dict[int, list[Key]] = {}
        self.unwritten: set[int] = set()
        """Cached for the step that is being built, which has yet to write them."""
        self.events: list[CacheEvent] = []

    def take(self) -> int:
        block, _ = self.free.popitem(last=False)
        self.evict(block)
        self.references[block] = 1
        return block

    def share(self, block: int) -> None:
        if block != NULL_BLOCK:
            self.free.pop(block, None)
            self.references[block] += 1

    def take_many(self, count: int) -> list[int]:
        return [self.take() for _ in range(count)]

    def share_all(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self.share(block)

    def num_free_among(self, blocks: Iterable[int]) -> int:
        return sum(block in self.free for block in blocks)

    def release(self, blocks: Iterable[int]) -> None:
        """Drop one reference to each. Of those that fall free, the first is reused soonest."""
        worthless = []
        for block in blocks:
            if block == NULL_BLOCK:
                continue
            self.references[block] -= 1
            if self.references[block] == 0:
                self.free[block] = None
                if block not in self.keys_by_block:
                    worthless.append(block)
        for block in reversed(worthless):
            self.free.move_to_end(block, last=False)

    def find(self, key: Key) -> int | None:
        blocks = self.blocks_by_key.get(key)
        return blocks[0] if blocks else None

    def publish(self, block: int, key: Key) -> bool:
        """Enter the block in the prefix cache. False if it was there already."""
        keys = self.keys_by_block.setdefault(block, [])
        if key in keys:
            return False
        keys.append(key)
        self.blocks_by_key.setdefault(key, []).append(block)
        self.unwritten.add(block)
        return True

    def move_keys(self, source: int, target: int) -> None:
        for key in self.keys_by_block.pop(source):
            self.blocks_by_key[key].remove(source)
            self.publish(target, key)

    def evict(self, block: int) -> None:
        for key in self.keys_by_block.pop(block, ()):
            self.blocks_by_key[key].remove(block)
            if not self.blocks_by_key[key]:
                del self.blocks_by_key[key]
            self.announce_removal(key)

    def announce_removal(self, key: Key) -> None:
        group, block_hash = key
        self.events.append(BlocksRemoved(group, [block_hash]))

    def reset(self) -> bool:
        """Empty the prefix cache, unless some block is in use."""
        if any(self.references.values()):
            return False
        self.blocks_by_key.clear()
        self.keys_by_block.clear()
        self.events.append(CacheCleared())
        return True
