"""Ownership and conservation in a pool of any size, proved of `BlockPool`'s own methods.

The pool is built with just two of its blocks in it: the one that a call is about, and any other.
A method that touched a third would raise `KeyError`, so what holds for these holds for all.
"""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from pagedcheck.proofs.symbolic.logic import Natural, Positive, all_of, as_key, assume
from pagedcheck.proofs.symbolic.theorem import Case, Theorem
from pagedcheck.reference import pool as pool_module
from pagedcheck.reference.pool import BlockPool
from pagedcheck.spec.layout import NULL_BLOCK


class _View:
    """A pool, and how many tables, steps and transfers truly hold each of its blocks."""

    def __init__(self, pool_type: type[BlockPool], size: int, block: int, other: int) -> None:
        assume(all_of(block < size, other < size, block != other), "two blocks of the pool")
        self.block = as_key(block)
        both = self.block, as_key(other)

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
            self.holders[each] = self.pool.references[each] = count
            if count > 0:
                del self.pool.free[each]
            if cached:
                self.pool.publish(each, (0, 0))

    def take(self) -> None:
        assume(self.block in self.pool.free, "take is called only while a block is free")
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

    def reset(self) -> None:
        self.pool.reset()


_TRANSITIONS = _View.take, _View.share, _View.release, _View.publish, _View.reset


def _held(view: _View) -> bool:
    """Each block's count is its number of holders, and it is free exactly when that is zero."""
    return all_of(
        *(view.pool.references[each] == count for each, count in view.holders.items()),
        *((count == 0) == (each in view.pool.free) for each, count in view.holders.items()),
        all(each != NULL_BLOCK for each in view.pool.free),
    )


def _exclusive(view: _View) -> bool:
    """A block that is given out has no other holder, and is no longer in the prefix cache."""
    if view.taken_from is None:
        return _held(view)
    is_cached = any(view.block in blocks for blocks in view.pool.blocks_by_key.values())
    return all_of(_held(view), view.taken_from == 0, not is_cached)


def _conserved(view: _View) -> bool:
    """The free blocks and the held ones add up to the pool, less the null block."""
    in_use = sum(1 for count in view.holders.values() if count > 0)
    return _held(view) & (len(view.pool.free) + in_use == len(view.holders))


def theorems(pool_type: type[BlockPool]) -> list[Theorem]:
    claims = {
        "ownership.held": _held,
        "ownership.exclusive": _exclusive,
        "pool.conserved": _conserved,
    }
    return [
        Theorem(name, claim.__doc__ or "", tuple(_cases(pool_type, claim)))
        for name, claim in claims.items()
    ]


def _cases(pool_type: type[BlockPool], claim: Callable[[_View], bool]) -> list[Case]:
    def at_the_start(size: Positive, block: Natural, other: Natural) -> bool:
        return claim(_View(pool_type, size, block, other))

    def after(transition: Any) -> Case:
        def is_kept(
            size: Positive,
            block: Natural,
            other: Natural,
            holders: Natural,
            other_holders: Natural,
            cached: bool,
        ) -> bool:
            view = _View(pool_type, size, block, other)
            view.suppose((holders, other_holders), cached)
            transition(view)
            return claim(view)

        return Case.of(is_kept, transition.__name__)

    return [Case.of(at_the_start, "start"), *map(after, _TRANSITIONS)]
