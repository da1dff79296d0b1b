"""Registers each mutant, and builds a whole engine around the one part that it overrides."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pagedcheck.reference.backend import GUARDS, ReferenceBackend
from pagedcheck.reference.caches.base import Cache
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.manager import BlockManager
from pagedcheck.reference.scheduler import Scheduler

T = TypeVar("T")


@dataclass(frozen=True)
class Mutant:
    name: str
    breaks: str
    """The invariant that must catch it."""
    features: tuple[str, ...]
    """What it takes to show the fault."""
    rule: str | None
    backend: ReferenceBackend


MUTANTS: dict[str, Mutant] = {}


def mutant(
    breaks: str, features: str = "", rule: str | None = None, guard: str = ""
) -> Callable[[T], T]:
    """Register a subclass of any part of the reference, or a replacement for a warm-up guard."""

    def register(part: Any) -> Any:
        name = re.sub(r"(?<=.)(?=[A-Z])|_", "-", part.__name__).lower()
        backend = ReferenceBackend(guards={**GUARDS, guard: part}) if guard else backend_with(part)
        MUTANTS[name] = Mutant(name, breaks, tuple(features.split()), rule, backend)
        return part

    return register


def backend_with(part: type) -> ReferenceBackend:
    """The reference, with this subclass in the place of one of its parts."""
    if issubclass(part, ReferenceBackend):
        return part()
    if issubclass(part, Cache):
        kinds = BlockManager.cache_types.items()
        caches = {kind: part if issubclass(part, usual) else usual for kind, usual in kinds}
        part = type("Manager", (BlockManager,), {"cache_types": caches})
    # Each owner names its parts in class attributes. Swap the part in, from the inside out.
    for owner in (BlockManager, Scheduler, ReferenceEngine):
        for name, usual in vars(owner).items():
            if isinstance(usual, type) and issubclass(part, usual):
                part = type(owner.__name__, (owner,), {name: part})
                break
    assert issubclass(part, ReferenceEngine)
    return ReferenceBackend(part)
