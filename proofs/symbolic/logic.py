"""Words for stating claims, which mean the same on plain and on symbolic values.

`and`, `or` and `not` work too, but each splits a symbolic run in two. `&`, `|` and these do not.
Nothing here imports Z3, so a claim can be evaluated in the search at no cost.
"""

import operator
from functools import reduce
from typing import Annotated, Any, cast

Natural = Annotated[int, 0]
Positive = Annotated[int, 1]
"""A parameter of a theorem, with its least value."""


class Excluded(Exception):
    """These values lie outside an assumption."""


def assume(condition: bool, text: str = "") -> None:
    """Go on only with the values that meet the condition. A theorem lists those with a text."""
    if not isinstance(condition, bool):
        condition.assume(text)
    elif not condition:
        raise Excluded(text)


def implies(premise: bool, conclusion: bool) -> bool:
    return premise <= conclusion  # False <= True, and a symbolic `<=` is implication too.


def negate(claim: bool) -> bool:
    return claim ^ True


def all_of(*claims: bool) -> bool:
    return reduce(operator.and_, claims, True)


def any_of(*claims: bool) -> bool:
    return reduce(operator.or_, claims, False)


def covers_exactly(blocks: int, tokens: int, block_size: int) -> bool:
    """Enough blocks and none to spare. Stated without `rules`, which it is there to judge."""
    return ((blocks - 1) * block_size < tokens) & (tokens <= blocks * block_size)


def choose(condition: bool, one: int, other: int) -> int:
    if isinstance(condition, bool):
        return one if condition else other
    return condition.choose(one, other)


def run_of(first: int, step: int, length: int) -> Any:
    """A list of evenly spaced values. It is symbolic if its length is."""
    if isinstance(length, int):
        return [first + step * index for index in range(length)]
    return length.as_run(first, step)


def list_of(length: int) -> Any:
    """A list of which only the length matters."""
    return run_of(1, 0, length)


def item_at(items: Any, index: int) -> int:
    """0 if there is none."""
    if not isinstance(items, list):
        return cast(int, items.get(index, 0))
    return sum(choose(index == place, item, 0) for place, item in enumerate(items))


def as_key(value: int) -> int:
    """The value as a dictionary key. All keys of that dictionary must come from here."""
    return value if isinstance(value, int) else value.as_key()
