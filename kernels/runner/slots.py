"""Compares what the real model runner writes with what the simulated worker writes."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import fields

from pagedcheck.kernels.runner.recording import record

# isort: split
from pagedcheck.adapters.backend import VllmBackend
from pagedcheck.adapters.trees.loader import cannot_follow
from pagedcheck.kernels.runner.replay import Replay, replay
from pagedcheck.kernels.runner.scenarios import RunnerCase
from pagedcheck.kernels.runner.writes import RealStep, SimulatedStep, Slot, Source
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.errors import CouldNotCheck, Unsupported
from pagedcheck.spec.protocols.engine import Step

T = TypeVar("T")


def check(cases: Sequence[RunnerCase]) -> list[Checked]:
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "1"  # The one that the simulated worker follows.
    cases = [case._replace(name=f"runner slots: {case.name}") for case in cases]
    # The adapter replaces vLLM's model classes with stand-ins, so every real run comes first.
    runs = [_attempt(case, record, case.scenario) for case in cases]
    backend = VllmBackend()
    return [
        run if isinstance(run, Checked) else _attempt(case, compare, case, run, backend)
        for case, run in zip(cases, runs, strict=True)
    ]


def _attempt(case: RunnerCase, function: Callable[..., T], *arguments: object) -> T | Checked:
    try:
        return function(*arguments)
    except Unsupported as error:
        # Only the plainest model is one that every release must run.
        config = case.scenario.config
        is_optional = config.drafter is not None or len(config.groups) > 1
        return Checked(case.name, "not-checked", str(error), {"absent": is_optional})
    except CouldNotCheck as error:
        return Checked(case.name, "not-checked", str(error))
    except Exception as error:
        return Checked(case.name, "not-checked", str(cannot_follow(error)))


def compare(case: RunnerCase, real: list[RealStep], backend: VllmBackend) -> Checked:
    simulated = replay(case.scenario, real, backend)
    situations = simulated.outcome.situations
    counts = {
        "steps": len(real),
        "slots": sum(len(step.slots) for step in real),
        "states": sum(len(step.states) for step in simulated.steps),
        "situations": situations,
    }
    if not counts["slots"]:
        return Checked(case.name, "not-checked", "The runner's KV write kernel was never seen.")
    if difference := next(_differences(real, simulated), None):
        return Checked(case.name, "differs", difference, counts)
    if any(step.work for step in simulated.asked[len(simulated.steps) :]):
        broken = ", ".join(violation.invariant for violation in simulated.outcome.violations)
        detail = (
            f"The simulator stops after {len(simulated.steps)} steps: {broken or 'it is idle'}."
        )
        return Checked(case.name, "not-checked" if broken else "differs", detail, counts)
    # The cases share one block, and older releases keep the last matched one from a drafter.
    impossible = ["prefix hit"] if simulated.traits.drops_last_hit else []
    if missing := [need for need in case.needs if need not in (*situations, *impossible)]:
        return Checked(case.name, "not-checked", f"Never reached: {', '.join(missing)}.", counts)
    return Checked(case.name, "agrees", f"{counts['slots']} slots in {len(real)} steps", counts)


def _differences(real: list[RealStep], simulated: Replay) -> Iterator[str]:
    held: dict[Slot, Source | None] = {}
    steps = zip(simulated.asked, real, simulated.steps, strict=False)
    for number, (asked, theirs, ours) in enumerate(steps, 1):
        held |= theirs.slots
        for difference in (
            *_in_step(asked, ours.step),
            *_in_slots(theirs, ours, held),
            *_in_blocks(theirs, ours),
        ):
            shares = (
                f"{w.request}: rows {w.num_tokens}, drafts {w.num_drafts}" for w in asked.work
            )
            yield f"Step {number} ({'; '.join(shares)}): {difference}"


def _in_step(theirs: Step, ours: Step) -> Iterator[str]:
    """Both workers must have been told the same, though each has a scheduler of its own."""
    for name in (field.name for field in fields(Step) if field.name != "handle"):
        real, simulated = getattr(theirs, name), getattr(ours, name)
        if real != simulated:
            yield f"the real engine's {name} is {real}, and the simulator's is {simulated}."


def _in_slots(
    theirs: RealStep, ours: SimulatedStep, held: dict[Slot, Source | None]
) -> Iterator[str]:
    for slot in sorted(theirs.slots.keys() - ours.slots.keys()):
        yield f"only the real runner writes {slot}."
    for slot, meant in sorted(ours.slots.items()):
        if slot in theirs.slots:
            if meant and (found := theirs.slots[slot]) and found != meant:
                yield f"{slot} gets {found} in the real runner, and {meant} in the simulator."
        elif slot in ours.past_the_context:
            continue  # Nothing reads these, and only some releases' DFlash fills them.
        # MTP modules keep KV that rested on a right guess, where a stamp has to be written anew.
        elif not (slot.draft and meant and held.get(slot) == meant):
            yield f"only the simulated worker writes {slot}."


def _in_blocks(theirs: RealStep, ours: SimulatedStep) -> Iterator[str]:
    """States, copies and zeroing have kernels of their own, so they are judged by the bytes."""
    for block in sorted(theirs.changed - ours.touched):
        yield f"only the real runner changes block {block}."
    for block in sorted(ours.states - theirs.changed):
        yield f"only the simulated worker puts a new state in block {block}."
