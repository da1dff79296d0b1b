"""Ownership and conservation in a pool of any size, proved of `BlockPool`'s own methods.

The pool is built with just two of its blocks in it: the one that a call is about, and any other.
A method that touched a third would raise `KeyError`, so what holds for these holds for all.
"""

from collections.abc import Mapping
from typing import Any
from unittest.mock import patch

from pagedcheck.proofs.symbolic.logic import Natural, Positive, all_of, as_key, assume
from pagedcheck.proofs.symbolic.theorem import Case
from pagedcheck.reference import pool as pool_module
from pagedcheck.reference.pool import BlockPool
from pagedcheck.spec.layout import NULL_BLOCK


class _View:
    """A pool, and how many tables, steps and transfers truly hold each of its blocks."""

    def __init__(self, pool_type: type[BlockPool], size: int, block: int, other: int) -> None:
        assume(all_of(block < size, other < size, block != other), "two blocks of the pool")
        self.block, self.other = both = as_key(block), as_key(other)

        def both_within(*bounds: int) -> list[int]:
            low, high = (0, *bounds)[-2:]
            return [each for each in both if (low <= each) & (each < high)]

        with patch.object(pool_module, "range", both_within, create=True):
            self.pool = pool_type(size)
        self.holders = {each: 0 for each in both if each != NULL_BLOCK}
        self.taken_from: int | None = None
        """After `take`: how many held the block that it gave out."""

    def suppose(self, holders: tuple[int, int], cached: bool) -> None:
        """Any state in which the counts are right, and just the blocks with no holder are free."""
        for each, count in zip(self.holders, holders, strict=False):
            if count > 0:
                self.pool.share(each)  # So that whatever else it notes of a holder is there too.
            self.holders[each] = self.pool.references[each] = count
            if cached:
                self.pool.publish(each, (0, 0))

    def take(self) -> None:
        assume(bool(self.pool.free), "take is called only while a block is free")
        self.block = self.pool.take()
        self.taken_from = self.holders[self.block]
        self.holders[self.block] += 1

    def share(self) -> None:
        self.pool.share(self.block)
        if self.block != NULL_BLOCK:
            self.holders[self.block] += 1

    def release(self) -> None:
        if self.block != NULL_BLOCK:
            assume(self.holders[self.block] > 0, "only a holder releases a block")
            self.holders[self.block] -= 1
        self.pool.release([self.block])

    def publish(self) -> None:
        self.pool.publish(self.block, (0, 1))

    def move_keys(self) -> None:
        assume(self.block in self.pool.keys_by_block)
        self.pool.move_keys(self.block, self.other)

    def reset(self) -> None:
        self.pool.reset()


_TRANSITIONS = _View.take, _View.share, _View.release, _View.publish, _View.move_keys, _View.reset


def _facts(view: _View) -> Mapping[str, bool]:
    pool, holders = view.pool, view.holders.items()
    is_counted = all_of(
        *(pool.references[each] == count for each, count in holders),
        *((count == 0) == (each in pool.free) for each, count in holders),
        all(each != NULL_BLOCK for each in pool.free),
    )
    is_cached = any(view.block in blocks for blocks in pool.blocks_by_key.values())
    is_own = view.taken_from is None or all_of(view.taken_from == 0, not is_cached)
    in_use = sum(1 for _, count in holders if count > 0)
    return {
        "ownership.held": is_counted,
        "ownership.exclusive": is_own,
        "holding.idle-is-empty": len(pool.free) + in_use == len(holders),
    }


def cases(pool_type: type[BlockPool]) -> list[Case]:
    def at_the_start(size: Positive, block: Natural, other: Natural) -> Mapping[str, bool]:
        return _facts(_View(pool_type, size, block, other))

    def after(transition: Any) -> Case:
        def is_kept(
            size: Positive,
            block: Natural,
            other: Natural,
            holders: Natural,
            other_holders: Natural,
            cached: bool,
        ) -> Mapping[str, bool]:
            view = _View(pool_type, size, block, other)
            view.suppose((holders, other_holders), cached)
            transition(view)
            return _facts(view)

        return Case.of(is_kept, f"the pool's {transition.__name__}")

    return [Case.of(at_the_start, "a new pool"), *map(after, _TRANSITIONS)]
