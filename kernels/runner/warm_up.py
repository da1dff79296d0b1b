"""Runs vLLM's elastic warm-up between steps, and checks that live KV is left alone (E1 to E3)."""

import os
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple
from unittest.mock import patch

from pagedcheck.kernels.runner.engine import running, worker_of

# isort: split
from vllm.distributed.elastic_ep import elastic_execute
from vllm.v1.worker.gpu import warmup

from pagedcheck.adapters.backend import VllmBackend
from pagedcheck.kernels.runner.recording import EngineRecorder, changed_blocks
from pagedcheck.kernels.runner.scenarios import FULL, MAMBA, RunnerCase, text
from pagedcheck.kernels.runner.slots import compare
from pagedcheck.kernels.runner.writes import RealStep
from pagedcheck.reference.warm_up import DummyRunFailed
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.config import Config, NodeConfig
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.scenario import Arrive, Event, Scenario, Tick

_WARM_UP = "warm_and_capture"
_GUARD = "preserve_serving_state"
_GUARD_MODULES = (elastic_execute, warmup)
"""The warm-up imports V2's guard at the top of its module, or only as it runs."""
# The V1 runner's dummy runs write no attention KV. It is a recurrent state that they can harm.
_CONFIG = Config(48, (FULL, MAMBA), NodeConfig(10, 20, 2, prefix_cache=True, chunked_prefill=True))
_FIRST = Arrive("a", text(18), max_tokens=3)
_RESENT = Arrive("b", text(18), max_tokens=2)


class _Trial(NamedTuple):
    overwritten: list[int]
    """The blocks with live or cached KV whose bytes the warm-up changed."""
    harmless_passes: int
    """How many dummy passes ran before the first that changed one."""
    missed_exception: bool
    """It was to raise, and ended before the pass that would have."""
    steps: list[RealStep]
    crash: str


def check(v1_runner: bool) -> list[Checked]:
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0" if v1_runner else "1"
    # V2's guard drops every request, so it runs once they have ended, beside cached blocks.
    # V1's restores their tables, so it runs in the middle of a decode.
    scenario = Scenario(_CONFIG, (_FIRST, Tick(3 if v1_runner else 5), _RESENT))
    name = f"warm-up, {'V1' if v1_runner else 'V2'} runner"
    if not hasattr(elastic_execute.ElasticEPScalingExecutor, _WARM_UP):
        # With a guard but no such method, the warm-up has only moved.
        fields = {"absent": not any(hasattr(module, _GUARD) for module in _GUARD_MODULES)}
        return [Checked(name, "not-checked", f"This vLLM has no {_WARM_UP}.", fields)]
    unguarded = _trial(scenario, guarded=False)
    trials = {
        name: _trial(scenario),
        f"{name}, on an exception": _trial(scenario, raises_after=unguarded.harmless_passes + 1),
    }
    backend = VllmBackend()
    return [
        _judge(RunnerCase(name, scenario, ("prefix hit",)), trial, unguarded.overwritten, backend)
        for name, trial in trials.items()
    ]


def _judge(case: RunnerCase, trial: _Trial, at_stake: list[int], backend: VllmBackend) -> Checked:
    fields = {"overwritten": trial.overwritten, "overwritten_without_guard": at_stake}
    if trial.overwritten:
        detail = f"The warm-up overwrote the live blocks {trial.overwritten}."
        return Checked(case.name, "differs", detail, fields)
    if trial.crash:
        return Checked(case.name, "differs", f"The engine then fails: {trial.crash}", fields)
    # The simulator makes no warm-up here, so this shows tables that were not put back.
    served = compare(case, trial.steps, backend)
    if served.result != "agrees":
        return Checked(case.name, served.result, served.detail, fields)
    if not at_stake:
        detail = f"The dummy runs harm nothing even without {_GUARD}, so they don't test it."
        return Checked(case.name, "not-checked", detail, fields)
    if trial.missed_exception:
        return Checked(case.name, "not-checked", "The pass that was to raise never ran.", fields)
    detail = f"No live block changes; without the guard, {at_stake} would"
    return Checked(case.name, "agrees", detail, fields)


def _trial(scenario: Scenario, guarded: bool = True, raises_after: int = 0) -> _Trial:
    """Plays the scenario, with a warm-up before its last event."""
    with running(scenario.config) as core:
        recorder, worker = EngineRecorder(core), worker_of(core)
        for event in scenario.events[:-1]:
            recorder.apply(event)
        live = {block for step in recorder.steps for block in step.changed} - {NULL_BLOCK}
        before = recorder.kv_bytes()
        harm_by_pass: list[bool] = []

        def overwritten() -> list[int]:
            return sorted(changed_blocks(before, recorder.kv_bytes()) & live)

        def after_pass(*_: Any) -> None:
            harm_by_pass.append(bool(overwritten()))
            if len(harm_by_pass) == raises_after:
                raise DummyRunFailed

        with (
            nullcontext() if guarded else _without_guard(worker.model_runner),
            worker.get_model().register_forward_hook(after_pass),
            # With one rank there is no all-to-all, and nothing else here needs experts.
            patch.object(elastic_execute, "get_ep_all2all_manager"),
            suppress(DummyRunFailed),
        ):
            worker.elastic_ep_execute(_WARM_UP)
        harmed = overwritten()
        crash = _serve_on(recorder, scenario.events[-1]) if guarded else ""
        missed = len(harm_by_pass) < raises_after
        return _Trial(harmed, harm_by_pass.count(False), missed, recorder.steps, crash)


def _serve_on(recorder: EngineRecorder, event: Event) -> str:
    try:
        recorder.apply(event)
        recorder.drain()
    except Exception as error:
        return repr(error)
    return ""


def _without_guard(runner: Any) -> Any:
    """V1's guard is a method of the runner, and V2's a function that the warm-up imports."""
    for owner in (runner, *_GUARD_MODULES):
        if hasattr(owner, _GUARD):
            return patch.object(owner, _GUARD, lambda *_: nullcontext())
    return nullcontext()
