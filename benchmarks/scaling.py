"""What a token costs at ten times the usual requests, blocks and prompt length.

The token budget and the block size stay as they are, so a step does as much as before, and only
what lies around it has grown.
"""

import time
from collections import Counter
from typing import Any
from unittest.mock import patch

from msgspec.structs import replace

from pagedcheck.properties.generate.histories import History
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.simulator.world import play
from pagedcheck.spec.choices import SeededChoices
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.features import features_of
from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.room import make_room
from pagedcheck.spec.scenario import Scenario

SCALE = 10


def enlarged(scenario: Scenario, seed: int) -> Scenario:
    config = scenario.config
    nodes = {name: replace(n, num_blocks=SCALE * n.num_blocks) for name, n in config.nodes.items()}
    config = make_room(replace(config, max_model_len=SCALE * config.max_model_len, **nodes))
    history, choose = History(config, frozenset(features_of(scenario))), SeededChoices(str(seed))
    events = []
    while len(history.arrivals) < SCALE * len(scenario.arrivals):
        events += history.draw_events(choose)
    return Scenario(config, tuple(events))


def measure(runner: Runner, scenario: Scenario) -> Counter[str] | None:
    """Tokens, seconds, and those of the seconds that vLLM took. None if the episode ends early."""
    from pagedcheck.adapters.scheduler import engine

    counts, real = Counter[Any](), engine.under_test

    class Tokens(Observer):
        def on_chunk(self, chunk: Any) -> None:
            counts["tokens"] += chunk.work.num_tokens

    def timed(*arguments: Any) -> Any:
        start = time.thread_time()
        try:
            return real(*arguments)
        finally:
            counts["vllm"] += time.thread_time() - start

    with patch.object(engine, "under_test", timed):
        start = time.thread_time()
        try:
            outcome = play(scenario, runner.backend, [Tokens])
        except Unsupported:
            return None
    counts["all"] = time.thread_time() - start
    return None if outcome.violations else counts


def cost_ratios(runner: Runner, pairs: int) -> tuple[float, float]:
    """Large over usual: of pagedcheck's own time for a token, and of the time with vLLM's."""
    plan = Plan(0, Coverage(None, runner.lacks()).features)
    usual, large, index = Counter[Any](), Counter[Any](), 0
    while pairs:
        small, index = plan.episode(index), index + 2
        # Without chunks the budget would have to grow with the prompts, and make tokens cheap.
        if not all(node.chunked_prefill for node in small.config.nodes.values()):
            continue
        if first_problem(big := enlarged(small, index)) or not measure(runner, small):
            continue
        if after := measure(runner, big):
            usual += measure(runner, small)  # Its configs are built by now.
            large += after
            pairs -= 1

    def own(counts: Counter[Any]) -> float:
        return (counts["all"] - counts["vllm"]) / counts["tokens"]

    whole = (large["all"] / large["tokens"]) / (usual["all"] / usual["tokens"])
    return own(large) / own(usual), whole
