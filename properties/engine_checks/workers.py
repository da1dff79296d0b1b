"""Holds the simulated worker to the real one: a scenario runs on both, and must go the same way."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import fields, replace

from pagedcheck.properties.engine_checks.cases import RunnerCase
from pagedcheck.simulator.world import Outcome, play
from pagedcheck.spec.checked import Checked, Result
from pagedcheck.spec.errors import MOVED, Unsupported
from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.observations.ledger import InFlightStep
from pagedcheck.spec.oracle import UNWRITTEN
from pagedcheck.spec.protocols.backend import Backend
from pagedcheck.spec.protocols.engine import Step
from pagedcheck.spec.scenario import Scenario

_STEP_FIELDS = [field.name for field in fields(Step) if field.name not in ("handle", "masked")]


class Slot(NamedTuple):
    group: int
    block: int
    offset: int
    is_draft: bool

    def __str__(self) -> str:
        return f"{'draft ' * self.is_draft}slot {self.offset} of block {self.block}"


class Retired(NamedTuple):
    step: InFlightStep
    memory: dict[Slot, int]
    """Once it has run, and without what was never written."""


def compare(case: RunnerCase, backend: Backend) -> Checked:
    name = f"runner slots: {case.name}"
    # The real drafters without weights always offer the scheduler as many drafts as it allows.
    scenario = case.scenario.with_arrivals(lambda arrive: replace(arrive, proposes=()))
    try:
        real, outcome = _steps(scenario.with_config(runner=True), backend)
        simulated, _ = _steps(_with_accepts_of(real, scenario.with_config(runner=False)), backend)
    except Unsupported as refusal:
        return Checked(
            name, "not-checked", str(refusal), {"absent": not str(refusal).startswith(MOVED)}
        )
    counts = {"steps": len(real), **_writes(real, scenario), "situations": outcome.situations}
    if difference := next(_differences(real, simulated), None):
        return Checked(name, "differs", difference, counts)
    if outcome.violations:
        violation = outcome.violations[0]
        result: Result = "differs" if violation.culprit == "worker" else "not-checked"
        return Checked(name, result, f"{violation.invariant}: {violation.message}", counts)
    if missing := [need for need in case.needs if need not in outcome.situations]:
        return Checked(name, "not-checked", f"Never reached: {', '.join(missing)}.", counts)
    return Checked(name, "agrees", f"{counts['slots']} slots in {len(real)} steps", counts)


def _steps(scenario: Scenario, backend: Backend) -> tuple[list[Retired], Outcome]:
    steps: list[Retired] = []

    class Recorder(Observer):
        def on_retire(self, step: InFlightStep) -> None:
            layout = self.layout
            layers = [(group, False) for group in range(len(layout.groups))]
            layers += [(layout.draft_group, True)] if layout.lookahead.has_kv else []
            memory = {
                Slot(group, block, offset, is_draft): stamp
                for group, is_draft in layers
                for block in range(1, layout.node.num_blocks)
                for offset, stamp in enumerate(self.memory.stamps(block, group, is_draft))
                if stamp != UNWRITTEN
            }
            steps.append(Retired(step, memory))

    return steps, play(scenario, backend, [Recorder])


def _with_accepts_of(real: list[Retired], scenario: Scenario) -> Scenario:
    """A drafter that looks for repeats is right when the text says, and not the scenario."""
    if scenario.config.drafter not in ("ngram", "suffix"):
        return scenario
    accepted: dict[str, list[int]] = {}
    for step, _ in real:
        for work in step.work:
            if work.num_drafts and work.tokens is None and work.request in step.result.sampled:
                accepted.setdefault(work.request, []).append(
                    len(step.result.sampled[work.request]) - 1
                )
    return scenario.with_arrivals(lambda a: replace(a, accepts=(*accepted.get(a.request, ()), 0)))


def _writes(steps: list[Retired], scenario: Scenario) -> dict[str, int]:
    counts, before = {"slots": 0, "states": 0}, dict[Slot, int]()
    for _, memory in steps:
        for slot, _ in memory.items() - before.items():
            is_state = scenario.config.groups[slot.group].kind == "mamba"
            counts["states" if is_state else "slots"] += 1
        before = memory
    return counts


def _differences(real: list[Retired], simulated: list[Retired]) -> Iterator[str]:
    before: dict[Slot, int] = {}
    for number, (theirs, ours) in enumerate(zip(real, simulated, strict=False), 1):
        for difference in (
            *_in_step(theirs.step, ours.step),
            *_in_memory(theirs.memory, ours.memory, before),
        ):
            shares = (
                f"{w.request}: rows {w.num_tokens}, drafts {w.num_drafts}" for w in theirs.step.work
            )
            yield f"Step {number} ({'; '.join(shares)}): {difference}"
        before = theirs.memory
    if len(real) != len(simulated):
        yield f"The real engine retires {len(real)} steps, and the simulator {len(simulated)}."


def _in_step(theirs: InFlightStep, ours: InFlightStep) -> Iterator[str]:
    """Each has a scheduler of its own, so this also holds the simulator's loop to vLLM's."""
    for name in (*_STEP_FIELDS, "result"):
        real, simulated = getattr(theirs, name), getattr(ours, name)
        if real != simulated:
            yield f"the real engine's {name} is {real}, and the simulator's is {simulated}."


def _in_memory(
    real: dict[Slot, int], simulated: dict[Slot, int], before: dict[Slot, int]
) -> Iterator[str]:
    for slot, stamp in sorted(simulated.items()):
        # Where the simulator has a guess or a rejected draft, the real one may have been right.
        if stamp >= 0 and real.get(slot) != stamp:
            yield f"only the simulated worker has the KV of a prefix in {slot}."
    for slot, _ in sorted(real.items() - before.items()):
        if slot not in simulated:
            yield f"only the real runner writes {slot}."
