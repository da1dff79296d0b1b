"""What an engine's own code does to its blocks and requests. Only a replay asks for this."""

from typing import NamedTuple

from msgspec import Struct

LAST_CALL = "last call"
"""A `what` that is no change: the last call about a request in the last step."""
LAST_SEEN = "is looked at for the last time"
"""The same in an earlier step, for a request that the last one did not look at."""


class Frame(NamedTuple):
    file: str
    """From the root of its tree, where it lies in one."""
    line: int
    function: str


class StateChange(Struct, frozen=True):
    node: str
    what: str
    """With no id or count in it, so that two episodes can be compared."""
    request: str
    """Whose state changed or, for a block, on whose behalf. Empty if that can't be told."""
    block: int | None
    stack: tuple[Frame, ...]
    """The code under test, from the statement that did it outwards."""
    in_schedule: bool = False
    count: int | None = None
    """A block's references or a request's computed tokens, where that is what changed."""
