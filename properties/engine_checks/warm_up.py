"""Runs vLLM's elastic warm-up beside cached blocks, and checks that it leaves them alone."""

from contextlib import AbstractContextManager

from pagedcheck.properties.engine_checks.cases import FULL, MAMBA, text
from pagedcheck.simulator.world import Outcome, play
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.config import Config, NodeConfig
from pagedcheck.spec.invariants.content import WarmUpIsHarmless
from pagedcheck.spec.protocols.backend import Backend
from pagedcheck.spec.scenario import Arrive, Rescale, Scenario, Tick

NAME = "warm-up, V2 runner"
_NODE = NodeConfig(12, 20, 2, prefix_cache=True, chunked_prefill=True)
_CONFIG = Config(48, (FULL, MAMBA), _NODE, runner=True)


def check_warm_up(backend: Backend, without_guard: AbstractContextManager[object]) -> list[Checked]:
    """A warm-up that harms nothing even without its guard is no test of that guard."""
    with without_guard:
        at_stake, _ = _trial(backend, raises=False)
    return [
        _judge(name, *_trial(backend, raises), at_stake)
        for name, raises in ((NAME, False), (f"{NAME}, on an exception", True))
    ]


def _trial(backend: Backend, raises: bool) -> tuple[list[int], Outcome]:
    """The blocks that it overwrote. A prefix hit after it shows tables that were not put back."""
    events = Arrive("a", text(18), 3), Tick(6), Rescale(raises), Arrive("b", text(18), 2)
    outcome = play(Scenario(_CONFIG, events), backend)
    overwritten = [
        b for v in outcome.violations if v.invariant == WarmUpIsHarmless.name for b in v.blocks
    ]
    return overwritten, outcome


def _judge(name: str, overwritten: list[int], outcome: Outcome, at_stake: list[int]) -> Checked:
    fields = {"overwritten": overwritten, "overwritten_without_guard": at_stake}
    if overwritten:
        return Checked(
            name, "differs", f"The warm-up overwrote the live blocks {overwritten}.", fields
        )
    if outcome.violations:
        return Checked(
            name, "differs", f"The engine then fails: {outcome.violations[0].message}", fields
        )
    if missing := [need for need in ("rescale", "prefix hit") if need not in outcome.situations]:
        return Checked(name, "not-checked", f"Never reached: {', '.join(missing)}.", fields)
    if not at_stake:
        detail = "The dummy runs harm nothing even without their guard, so they don't test it."
        return Checked(name, "not-checked", detail, fields)
    return Checked(
        name, "agrees", f"No live block changes; without the guard, {at_stake} would", fields
    )
