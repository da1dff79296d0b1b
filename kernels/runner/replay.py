"""Plays a recorded run again in the simulator, and notes what the simulated worker writes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from msgspec.structs import replace

from pagedcheck.adapters.backend import VllmBackend
from pagedcheck.kernels.runner.writes import RealStep, SimulatedStep, Slot, Source
from pagedcheck.reference.worker.memory import Block, Memory
from pagedcheck.simulator.world import Outcome, play
from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.ledger import InFlightStep
from pagedcheck.spec.protocols.engine import Step, Traits
from pagedcheck.spec.scenario import Arrive, Scenario


class Replay(NamedTuple):
    asked: list[Step]
    """What the real runner was asked to do, in the adapter's translation."""
    steps: list[SimulatedStep]
    outcome: Outcome
    traits: Traits


def replay(scenario: Scenario, real: list[RealStep], backend: VllmBackend) -> Replay:
    engine = backend.build(Layout(scenario.config, "main"), None)
    asked = []
    for step in real:
        engine.requests = {n: SimpleNamespace(all_token_ids=ids) for n, ids in step.known.items()}
        asked.append(engine.translate(step.output))
    steps: list[SimulatedStep] = []

    class Tap(_Tap):
        retired = steps

    outcome = play(_with_choices(scenario, asked, real), backend, [Tap])
    return Replay(asked, steps, outcome, engine.traits)


def _with_choices(scenario: Scenario, asked: list[Step], real: list[RealStep]) -> Scenario:
    """A scenario carries what only a model can decide: the tokens, and which drafts are right."""
    tokens: dict[str, list[int]] = defaultdict(list)
    accepts: dict[str, list[int]] = defaultdict(list)
    proposes: dict[str, list[int]] = defaultdict(list)
    for step, ran in zip(asked, real, strict=True):
        for work in step.work:
            name, sampled = work.request, ran.sampled.get(work.request, [])
            if work.tokens is not None:
                tokens[name] = list(work.tokens)
            elif work.num_drafts:
                accepts[name].append(len(sampled) - 1)
            tokens[name] += sampled
            proposes[name].append(ran.proposed.get(name, 0))

    def chosen(arrive: Arrive) -> Arrive:
        name = arrive.request
        return replace(
            arrive,
            samples=tuple(tokens[name][len(arrive.prompt) :]),
            accepts=tuple(accepts[name]) or (0,),
            proposes=tuple(proposes[name]),
        )

    events = (chosen(e) if isinstance(e, Arrive) else e for e in scenario.events)
    return Scenario(scenario.config, tuple(events))


class _Slots(list[int]):
    """A block's stamps, which tell of every write, even of the stamp that was there."""

    def __init__(self, stamps: list[int], written: Callable[[int, int], None]) -> None:
        super().__init__(stamps)
        self.written = written

    def __setitem__(self, where: Any, stamps: Any) -> None:
        if isinstance(where, slice):
            for offset, stamp in enumerate(stamps, where.start):
                self.written(offset, stamp)
        super().__setitem__(where, stamps)


class _Tap(Observer):
    """Listens at the simulated memory, so that it shares no arithmetic with the worker."""

    retired: list[SimulatedStep]

    def __init__(self) -> None:
        self.stamps: dict[Slot, int] = {}
        assert isinstance(self.memory, Memory)
        self.kv = memory = self.memory
        memory.log = []
        self.open = memory.open
        vars(memory)["open"] = self._open

    def _open(self, block_id: int, *arguments: Any) -> Block:
        def into(draft: bool) -> Callable[[int, int], None]:
            return lambda offset, stamp: self.stamps.update({Slot(draft, block_id, offset): stamp})

        block = self.open(block_id, *arguments)
        block.target, block.draft = (
            _Slots(block.target, into(False)),
            _Slots(block.draft, into(True)),
        )
        return block

    def on_retire(self, step: InFlightStep) -> None:
        log, blocks = self.kv.log, self.kv.blocks
        assert log is not None
        before = {block: old for block, _, old in reversed(log)}
        states = {
            block
            for block, old in before.items()
            if blocks[block].holds_state_bytes and not blocks[block].holds_same(old)
        }
        rows = {
            stamp: Source(position, chunk.sequence.tokens[position])
            for chunk in step.chunks
            for position, stamp in enumerate(chunk.sequence.stamps)
        }
        slots = {slot: self._source(slot, rows.get(stamp)) for slot, stamp in self.stamps.items()}
        beyond = set(self._past_the_context(step))
        self.retired.append(SimulatedStep(step, slots, states, set(before), beyond))
        self.stamps.clear()
        log.clear()

    def _past_the_context(self, step: InFlightStep) -> Iterator[Slot]:
        group = self.layout.draft_group
        size = self.layout.groups[group].block_size
        entry, first = divmod(self.layout.max_model_len, size)
        for chunk in step.chunks:
            for block in chunk.tables[group][entry : entry + 1]:
                yield from (Slot(True, block, offset) for offset in range(first, size))

    def _source(self, slot: Slot, last: Source | None) -> Source | None:
        """A stamp ends with the last token read, and a drafter reads ahead of its position."""
        if last is None or not slot.draft:
            return last
        return Source(last.position - self.layout.lookahead.depth, last.token)
