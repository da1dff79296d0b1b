"""The search's steps a second, against the bare real scheduler's on the same scenarios.

The search's time has everything in it: guiding, drawing scenarios, vLLM's config validation, the
worker and every check. The bare time is that of building each scheduler and repeating the same
calls on it, with its configs and the workers' outputs made beforehand.
"""

import copy
import gc
import os
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import SimpleNamespace
from typing import Any

from msgspec.structs import replace

from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.batch import Batch
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.properties.search.guide import Guide
from pagedcheck.simulator.world import play
from pagedcheck.spec.config import PD_CONNECTORS, STORE_CONNECTORS
from pagedcheck.spec.errors import Unsupported

CALLS = (
    "add",
    "abort",
    "has_work",
    "schedule",
    "propose",
    "reset_cache",
    "reset_media",
    "speak",
    "hold",
    "compile_grammar",
)
TAPS = ("get_num_new_matched_tokens", "update_state_after_alloc", "request_finished_all_groups")
_ENVIRONMENT = dict(os.environ)
"""As it is before the loader changes it."""


def spy(owner: Any, method: str, note: Any) -> None:
    real = getattr(owner, method)

    def spied(*arguments: Any, **options: Any) -> Any:
        answer = real(*arguments, **options)
        note(arguments, answer)
        return answer

    setattr(owner, method, spied)


class Diverged(Exception):
    """One replay in a thousand schedules other requests than its tape, and is not counted."""


class Tape:
    """All that crossed into one real scheduler."""

    def __init__(self, backend: Any, layout: Any, connector: Any) -> None:
        self.engine = engine = backend.build(layout, connector)
        self.build = lambda: type(engine)(engine.setup, type(engine.translator), None)
        self.calls: list[tuple[str, Any]] = []
        self.answers: dict[str, deque[Any]] = {"lookup": deque(), "finished": deque()}
        spy(
            engine,
            "runner_output",
            lambda _, out: self.calls.append(("update", copy.deepcopy(out))),
        )
        for name in CALLS:
            spy(engine, name, lambda arguments, _, name=name: self.calls.append((name, arguments)))
        # What stands outside the scheduler and answers it: our connector, or a store's index.
        outside = connector or getattr(engine.translator, "client", None)
        for name, answers in self.answers.items():
            if hasattr(outside, name):
                spy(outside, name, lambda _, answer, answers=answers: answers.append(answer))

    def replay(self) -> int:
        engine, queue, steps = self.build(), deque[Any](), 0
        scheduler = engine.scheduler
        if (connector := scheduler.get_kv_connector()) is not None:
            for name in TAPS:
                vars(connector).pop(name, None)
            connector.inner = SimpleNamespace(
                lookup=lambda *_, **__: self.answers["lookup"].popleft(),
                finished=lambda *_: self.answers["finished"].popleft(),
                allocated=lambda *_: None,
            )
            if hasattr(engine.translator, "client"):
                engine.translator.client.lookup = connector.inner.lookup
        for name, arguments in self.calls:
            if name == "schedule":
                queue.append(scheduler.schedule(*[True] * engine.throttles))
                steps += 1
            elif name == "update":
                step = queue.popleft()
                if step.num_scheduled_tokens.keys() - set(arguments.req_ids):
                    raise Diverged
                scheduler.update_from_output(step, arguments)
            else:
                getattr(engine, name)(*arguments)
        return steps


def record(backend: Any, scenario: Any) -> list[Tape]:
    tapes: list[Tape] = []
    same = "worker", "as_run", "hardware"

    def build(layout: Any, connector: Any) -> Any:
        tapes.append(Tape(backend, layout, connector))
        return tapes[-1].engine

    try:
        outcome = play(
            scenario,
            SimpleNamespace(build=build, **{name: getattr(backend, name) for name in same}),
        )
    except Unsupported:
        return []
    return [] if any(v.invariant == "crash.no-exception" for v in outcome.violations) else tapes


def _simulated_only(runner: Runner) -> Plan:
    features = Coverage(None, runner.lacks()).features
    return Plan.with_edges(
        0, tuple(name for name in features if name not in ("runner", "connector-workers"))
    )


class Rate:
    def __init__(self) -> None:
        self.steps, self.seconds = 0, 0.0

    def add(self, steps: int, since: float) -> None:
        self.steps += steps
        self.seconds += time.process_time() - since

    def add_bare(self, backend: Any, batch: Batch) -> None:
        # A varied scenario may come to need a connector's own workers, which no tape holds.
        taped = (each for each in batch.scenarios.values() if not each.config.has_real_workers)
        for tape in [tape for scenario in taped for tape in record(backend, scenario)]:
            start = time.process_time()
            with suppress(Diverged):
                self.add(tape.replay(), start)

    @property
    def steps_a_second(self) -> float:
        return self.steps / self.seconds


def _search(runner: Runner, episodes: int, rate: Rate) -> Iterator[Batch]:
    plan = _simulated_only(runner)
    guide = Guide("0", features=plan.features)
    runner.search(Plan(1, plan.features), range(300))  # Lazy imports and first calls.
    gc.freeze()
    for numbers in Budget(Search(episodes)).ranges():
        start = time.process_time()
        guide.learn(batch := runner.search(plan, numbers, guide.hints.popleft()))
        rate.add(batch.steps, start)
        yield batch


def steps_a_second(runner: Runner, episodes: int) -> tuple[float, float]:
    """Of the search, and of the bare scheduler. They take turns, so a busy machine slows both."""
    search, bare = Rate(), Rate()
    for batch in _search(runner, episodes, search):
        bare.add_bare(runner.backend, batch)
    return search.steps_a_second, bare.steps_a_second


def timed_beside_the_bare_scheduler(runner: Runner, command: list[str]) -> tuple[float, float]:
    """The command's seconds, and the bare scheduler's steps a second. A shared machine's speed
    drifts within minutes, so one batch is replayed every twelve seconds while the command runs.
    """
    batches, bare = list(_search(runner, 1000, Rate())), Rate()
    gc.freeze()
    start = time.monotonic()
    with subprocess.Popen(command, env=_ENVIRONMENT) as process:
        for batch in batches:
            if process.poll() is None:
                bare.add_bare(runner.backend, batch)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(12)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.monotonic() - start, bare.steps_a_second


def milliseconds_with_real_workers(runner: Runner, episodes: int) -> dict[str, float]:
    """For a step of each kind of connector. Building each engine, and its ranks, is in the time."""
    features = (*_simulated_only(runner).features, "connector-workers")
    found = {}
    for kind in (*PD_CONNECTORS, *STORE_CONNECTORS):
        drawn = map(Plan(0, features, connectors=(kind,)).episode, range(20 * episodes))
        own = (s for s in drawn if s.config.has_real_workers and s.config.connector.kind == kind)
        scenarios, steps = list(islice(own, episodes + 10)), 0
        for scenario in scenarios[:10]:  # Lazy imports and first calls.
            runner.play(scenario)
        gc.freeze()
        start = time.process_time()
        for scenario in scenarios[10:]:
            steps += getattr(runner.play(scenario), "steps", 0)
        found[kind] = 1000 * (time.process_time() - start) / steps
    return found


def steps_a_second_by_worker(runner: Runner, episodes: int) -> tuple[float, float]:
    """Of the search on the whole engine, and with the simulated worker, by turns. The second has
    ten times the episodes. Building each engine is in the time.
    """
    simulated = _simulated_only(runner)
    plans = (
        replace(simulated, features=(*simulated.features, "runner"), runner_percent=100),
        simulated,
    )
    for plan in plans:
        runner.search(replace(plan, seed=1), range(100))  # Lazy imports and first calls.
    gc.freeze()
    rates = Rate(), Rate()
    for first in range(0, episodes, 10):
        turns = range(first, first + 10), range(10 * first, 10 * first + 100)
        for plan, numbers, rate in zip(plans, turns, rates, strict=True):
            start = time.process_time()
            rate.add(runner.search(plan, numbers).steps, start)
    return rates[0].steps_a_second, rates[1].steps_a_second
