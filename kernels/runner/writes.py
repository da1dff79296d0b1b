"""What a step does to KV memory, in terms that fit the real runner and the simulated worker."""

from typing import Any, NamedTuple

from msgspec import Struct

from pagedcheck.spec.protocols.engine import Step


class Slot(NamedTuple):
    draft: bool
    block: int
    offset: int

    def __str__(self) -> str:
        return f"{'draft' if self.draft else 'target'} slot {self.offset} of block {self.block}"


class Source(NamedTuple):
    """The input row that a slot's KV is computed from."""

    position: int
    token: int

    def __str__(self) -> str:
        return f"token {self.token} at position {self.position}"


class RealStep(Struct):
    output: Any
    """vLLM's `SchedulerOutput`."""
    known: dict[str, list[int]]
    """Each request's tokens at the time. Older releases leave those of a resumed one unsaid."""
    slots: dict[Slot, Source | None] = {}
    """What the KV write kernel was launched on. None: it ran outside a model's forward pass."""
    changed: set[int] = set()
    """The blocks whose bytes differ after the step, whatever changed them."""
    sampled: dict[str, list[int]] = {}
    proposed: dict[str, int] = {}


class SimulatedStep(Struct):
    step: Step
    slots: dict[Slot, Source | None] = {}
    """None: KV that nothing may rely on, such as that of a rejected draft."""
    states: set[int] = set()
    """The blocks that got another recurrent state than they had."""
    touched: set[int] = set()
    """The blocks that were written, zeroed or copied to."""
    past_the_context: set[Slot] = set()
    """The draft slots that the step's requests hold beyond the context limit."""
