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
    "decoding requests",
    "decoding tokens",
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


class EngineReport(Struct):
    """It comes with a step's outputs."""

    counts: Mapping[Count, int] = {}
    """Those that this engine keeps."""
    ended: Sequence[tuple[int, str]] = ()
    """Each client, with a request of which it is told that it has ended."""
    media_events: Sequence[MediaEvent] = ()


class Usage(Struct):
    """What an output says of its own request. None: it does not say."""

    milestones: Sequence[str] = ()
    """Since its last output: each "queued", "scheduled" and "preempted"."""
    cached_tokens: int | None = None
    """With its first output: how much of its prompt was not computed."""
    stored_tokens: int | None = None
    """With its first output: how much more of its prompt is now in the prefix cache."""
    accepted_drafts: int | None = None
    """With its last output."""


class Container(Struct):
    """A list, set or mapping that the scheduler keeps."""

    path: str
    size: int
    requests: Sequence[str]
    """The requests that it holds or names."""
