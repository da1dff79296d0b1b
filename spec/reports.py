"""What an engine says about itself beside its outputs."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

Count = Literal[
    # As they stand after a step.
    "running requests",
    "waiting requests",
    "queued requests",
    "loading requests",
    "used blocks",
    # Of that step.
    "scheduled requests",
    "scheduled tokens",
    "encoded items",
    "encoded tokens",
    "verifications",
    "verified drafts",
    "accepted drafts",
    # Since the last report.
    "preemptions",
    "tokens looked up",
    "tokens hit",
    "tokens loaded",
]

MediaEvent = tuple[Literal["stored", "removed", "cleared"], Sequence[str]]


class Report(Struct):
    """It comes with a step's outputs."""

    counts: Mapping[Count, int] = {}
    """Those that this engine keeps."""
    ended: Sequence[tuple[int, str]] = ()
    """Each client, with a request of which it is told that it has ended."""
    media_events: Sequence[MediaEvent] = ()


class Container(Struct):
    """A list, set or mapping that the scheduler keeps."""

    path: str
    size: int
    requests: Sequence[str]
    """The requests that it holds or names."""
