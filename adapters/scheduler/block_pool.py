"""vLLM's block pool behind the `Pool` protocol."""

from collections.abc import Hashable
from typing import Any

from vllm.v1.core import kv_cache_utils

from pagedcheck.adapters.drift import has, needed_by
from pagedcheck.spec.protocols.transfers import Tables


class RealPool:
    def __init__(self, manager: Any, groups: slice) -> None:
        self._groups = groups
        self._manager = manager
        self._blocks = manager.block_pool.blocks

    def num_free(self) -> int:
        return int(self._manager.block_pool.get_num_free_blocks())

    @needed_by()
    def owns(self, block: Any) -> bool:
        """A host tier has a pool of its own, with the same ids."""
        return bool(block.block_id < len(self._blocks) and self._blocks[block.block_id] is block)

    def is_free(self, block: int) -> bool:
        return bool(self._blocks[block].ref_cnt <= 0)

    def tables(self, request: str) -> Tables:
        tables: Tables = self._manager.get_block_ids(request)[self._groups]
        return tables

    @needed_by("prefix-cache")
    def cached(self) -> list[tuple[int, Hashable, int]]:
        entries = [(b.block_id, b.block_hash) for b in self._blocks if b.block_hash is not None]
        if has("cached_block_hashes_by_block"):
            further = self._manager.block_pool.cached_block_hashes_by_block
            entries += [(block, key) for block, keys in further.items() for key in sorted(keys)]
        group_of, hash_of = kv_cache_utils.get_group_id, kv_cache_utils.get_block_hash
        return [(group_of(key) - self._groups.start, hash_of(key), block) for block, key in entries]
