"""Plans a run of kernel tests, and gathers its results. The number of workers changes none."""

import difflib
import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from pagedcheck.kernels.differential import KernelTest
from pagedcheck.kernels.families import TESTS
from pagedcheck.kernels.recording import FEATURES, SITUATIONS, record
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.kernel_runner import KernelJob, KernelRunner, KernelTally
from pagedcheck.properties.search.campaign import Progress
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.errors import CouldNotCheck, UsageError
from pagedcheck.spec.finding import KernelFinding
from pagedcheck.spec.kernel_cases import AnyCase, InputBatch, Sampling, Serving

Profile = Literal["quick", "default", "full"]
EFFORT: dict[Profile, float] = {"quick": 0.125, "default": 1, "full": 4}

# In the default profile, for each situation:
STEPS = 8
SCENARIOS = 2
MAX_SERVED_STEPS = 12
MAX_EPISODES = 5000


def named_test(name: str) -> KernelTest:
    if name not in TESTS:
        close = difflib.get_close_matches(name, TESTS, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"There are: {', '.join(TESTS)}."
        raise UsageError(f"There is no kernel test {name!r}. {hint}")
    return TESTS[name]


@dataclass
class KernelResult:
    where: str
    tallies: dict[str, KernelTally] = field(default_factory=dict)
    """For each test."""
    situations: Counter[str] = field(default_factory=Counter)
    """What the scenarios' steps had in them."""
    was_interrupted: bool = False

    @property
    def findings(self) -> list[KernelFinding]:
        """The first of each symptom, not shrunk yet."""
        return [found[0] for tally in self.tallies.values() for found in tally.failing.values()]

    @property
    def problem(self) -> str | None:
        if self.was_interrupted:
            return "The kernel tests were interrupted."
        stuck = {name: tally.problem for name, tally in self.tallies.items() if tally.problem}
        if stuck:
            first = next(iter(stuck.values()))
            return f"These kernel tests can't follow this vLLM: {', '.join(stuck)}. First: {first}"
        return None


def run_kernel_tests(
    pool: Workers,
    tests: Collection[KernelTest],
    effort: float = 1,
    seed: int = 0,
    progress: Progress = lambda *_: None,
) -> KernelResult:
    situations: Counter[str] = Counter()
    takes_steps = any(test.takes in (InputBatch, Serving) for test in tests)
    from_scenarios = _scenario_cases(effort, seed, situations) if takes_steps else []
    jobs = [job for test in tests for job in _jobs(test, effort, seed, from_scenarios)]
    result = KernelResult(pool.submit(KernelRunner.where).result(), situations=situations)
    futures = [pool.submit(KernelRunner.search, job) for job in jobs]
    try:
        for done, (job, future) in enumerate(zip(jobs, futures, strict=True)):
            progress(f"Comparing kernels, {job.test}", done / len(jobs))
            tally = future.result()
            result.tallies.setdefault(job.test, KernelTally()).add(tally)
    except KeyboardInterrupt:
        result.was_interrupted = True
    for name, tally in result.tallies.items():
        explained = tally.absence or tally.problem or tally.failing or TESTS[name].is_composite
        if not (tally.launched or explained):
            tally.problem = "it launched no Triton kernel"
    return result


def _jobs(
    test: KernelTest, effort: float, seed: int, from_scenarios: list[AnyCase]
) -> Iterable[KernelJob]:
    cases = tuple(case for case in from_scenarios if isinstance(case, test.takes))
    if not isinstance(test.cases, tuple):
        return [KernelJob(test.name, cases, math.ceil(test.examples * effort), seed)]
    for number, case in enumerate(test.cases):
        case = replace(case, seed=(seed * len(test.cases) + number) % 2**32)
        if isinstance(case, Sampling):
            case = replace(case, samples=math.ceil(case.samples * effort))
        cases += (case,)
    # These take seconds each.
    return [KernelJob(test.name, (case,)) for case in cases]


def _scenario_cases(effort: float, seed: int, reached: Counter[str]) -> list[AnyCase]:
    """For each situation, some single steps that have it, and some scenarios that reach it soon."""
    steps_left = dict.fromkeys(SITUATIONS, math.ceil(STEPS * effort))
    scenarios_left = dict.fromkeys(SITUATIONS, math.ceil(SCENARIOS * effort))
    cases: list[AnyCase] = []
    for episode in range(MAX_EPISODES):
        scenario = Plan(seed, FEATURES).episode(episode)
        steps = record(scenario)
        for situation in SITUATIONS:
            first = next((i for i, step in enumerate(steps) if situation in step.situations), None)
            if first is None:
                continue
            batch = replace(steps[first].batch, seed=episode)
            if steps_left[situation] and batch.problem is None:
                steps_left[situation] -= 1
                cases.append(batch)
                reached.update(steps[first].situations)
            # The steps after it read what it wrote.
            serving = Serving(scenario.config, scenario.events, first + 3, seed=episode)
            is_soon = serving.steps <= MAX_SERVED_STEPS
            if scenarios_left[situation] and is_soon and not serving.problem:
                scenarios_left[situation] -= 1
                cases.append(serving)
                reached.update(name for step in steps[: serving.steps] for name in step.situations)
                break  # Other situations get other scenarios.
        if not any(steps_left.values()) and not any(scenarios_left.values()):
            return cases
    missed = [name for name in SITUATIONS if steps_left[name] or scenarios_left[name]]
    raise CouldNotCheck(f"Too few scenarios reached: {', '.join(missed)}.")
