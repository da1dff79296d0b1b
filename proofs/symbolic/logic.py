"""Words for stating claims, which mean the same on plain and on symbolic values.

`and`, `or` and `not` work too, but each splits a symbolic run in two. `&`, `|` and these do not.
Nothing here imports Z3, so a claim can be evaluated in the search at no cost.
"""

import operator
from functools import reduce
from typing import Annotated, Any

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
    return premise <= conclusion


def negate(claim: bool) -> bool:
    return claim ^ True


def all_of(*claims: bool) -> bool:
    return reduce(operator.and_, claims, True)


def any_of(*claims: bool) -> bool:
    return reduce(operator.or_, claims, False)


def covers_exactly(blocks: int, tokens: int, block_size: int) -> bool:
    """Enough blocks and none to spare. Stated without `rules`, which it is there to judge."""
    return ((blocks - 1) * block_size < tokens) & (tokens <= blocks * block_size)


def list_of(length: int) -> Any:
    """A list of which only the length matters."""
    return [1] * length if isinstance(length, int) else length.as_length()


def as_key(value: int) -> int:
    """The value as a dictionary key. All keys of that dictionary must come from here."""
    return value if isinstance(value, int) else value.as_key()
