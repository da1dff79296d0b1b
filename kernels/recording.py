"""The steps that the reference scheduler makes of a scenario, as kernel inputs.

It is the reference and not the tree's own scheduler, whose defects would be blamed on the kernels.
"""

from typing import NamedTuple

from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.simulator.world import play
from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.kernel_cases import BatchRequest, InputBatch
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.ledger import Chunk, InFlightStep
from pagedcheck.spec.observations.log import EpisodeOver
from pagedcheck.spec.protocols.engine import Step
from pagedcheck.spec.scenario import Scenario

SITUATIONS = ("padding", "preemption", "shared prefix", "several groups", "rejected draft")
FEATURES = (
    "prefix-cache",
    "chunked-prefill",
    "priority",
    "async",
    "spec",
    "sliding-window",
    "chunked-local",
    "mamba",
)
"""Those that change what a worker's kernels see, and need no transfer."""


class Recorded(NamedTuple):
    step: Step
    batch: InputBatch
    """Its requests are in the order of the step's work."""
    stamps: list[list[int]]
    """For each request and position, a number for the prefix that ends there."""
    situations: frozenset[str]


def record(scenario: Scenario, limit: int = 200) -> list[Recorded]:
    """The first steps that run a token, in the order in which the worker runs them."""
    steps: list[Recorded] = []

    class Recorder(Observer):
        def __init__(self) -> None:
            self.worker = _RequestSlots(self.layout)

        def on_retire(self, step: InFlightStep) -> None:
            if (recorded := self.worker.run(step)) is not None:
                steps.append(recorded)
            if len(steps) == limit:
                raise EpisodeOver

    play(scenario, ReferenceBackend(), [Recorder])
    return steps


class _RequestSlots:
    """Hands out slots and keeps counts as a real worker does."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.slots: dict[str, int] = {}
        self.computed: dict[str, int] = {}
        self.prefill_len: dict[str, int] = {}
        self.tables: dict[str, list[list[int]]] = {}

    def run(self, step: InFlightStep) -> Recorded | None:
        for name in (*step.finished, *step.preempted):
            self.slots.pop(name, None)
        if not step.chunks:
            return None
        resumes = any(work.tokens is not None and work.request in self.tables for work in step.work)
        requests = tuple(self._request(chunk) for chunk in step.chunks)
        reached = {
            "padding": any(request.is_padded for request in requests),
            "preemption": resumes,
            "shared prefix": any(c.work.tokens is not None and c.work.start for c in step.chunks),
            "several groups": len(self.layout.groups) > 1,
            "rejected draft": any(r.rejected and not r.is_padded for r in requests),
        }
        return Recorded(
            step,
            InputBatch(requests, self.layout.groups, padding=-len(requests) % 4),
            [chunk.sequence.stamps for chunk in step.chunks],
            frozenset(name for name in SITUATIONS if reached[name]),
        )

    def _request(self, chunk: Chunk) -> BatchRequest:
        work, name = chunk.work, chunk.work.request
        if work.tokens is not None:
            self.slots.pop(name, None)
            self.slots[name] = min(set(range(len(self.slots) + 1)) - set(self.slots.values()))
            self.computed[name], self.prefill_len[name] = work.start, len(work.tokens)
            self.tables[name] = [[] for _ in self.layout.groups]
        for table, blocks in zip(self.tables[name], work.blocks or (), strict=False):
            table += blocks
        start, tokens = self.computed[name], work.num_tokens - work.num_drafts
        self.computed[name] = chunk.computed
        past_prefill = start + tokens - self.prefill_len[name]
        return BatchRequest(
            self.slots[name],
            start,
            tokens,
            left=max(-past_prefill, 0),
            generated=max(past_prefill, 0),
            drafts=work.num_drafts,
            accepted=chunk.computed - start - tokens,
            blocks=tuple(map(tuple, self.tables[name])),
        )
