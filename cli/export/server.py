"""The child process of exported tests. It imports vLLM once, and forks for each scenario."""

import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

import msgspec

from pagedcheck.adapters.trees.loader import load_backend
from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.properties.isolation import in_child
from pagedcheck.simulator.world import play
from pagedcheck.spec.config import CacheGroup, Config, NodeConfig
from pagedcheck.spec.errors import MOVED, Unsupported
from pagedcheck.spec.features import features_of
from pagedcheck.spec.finding import Violation
from pagedcheck.spec.invariants import CATALOGUE
from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.protocols.backend import Backend
from pagedcheck.spec.scenario import Arrive, Scenario

CONTROL = Scenario(
    Config(8, (CacheGroup("full", 4),), NodeConfig(8, 16, 1)), (Arrive("control", (10,), 2),)
)
"""A scenario that aborts its own requests, or lets them fail, passes where nothing is served."""


def serve(root: str) -> None:
    """Answers each line, an invariant and a scenario, with a list of what fails its test."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM may print.
    try:
        backend: Backend | Exception = load_backend(Tree("installed", Path(root)))
    except Exception as error:
        backend = error
    for line in sys.stdin:
        try:
            if isinstance(backend, Exception):
                raise backend
            invariant, scenario = msgspec.json.decode(line, type=tuple[str, Scenario])
            found = in_child(partial(_violations, backend, invariant, scenario))
            found = found or in_child(partial(_violations, backend, invariant, CONTROL))
            violations = [found] if isinstance(found, Violation) else found
            problems = [f"{each.invariant}: {each.message}" for each in violations]
        except Exception as error:
            problems = [f"Could not run: {type(error).__name__}: {error}"]
        print(json.dumps(problems), file=replies, flush=True)


def _violations(backend: Backend, invariant: str, scenario: Scenario) -> list[Violation]:
    if invariant not in CATALOGUE:
        raise Unsupported(f"{invariant!r} is not an invariant")
    if problem := first_problem(scenario):
        raise Unsupported(problem)
    for feature in sorted(features_of(scenario)):
        if backend.lacks.get(feature, "").startswith(MOVED):
            raise Unsupported(backend.lacks[feature])
    idle: list[Observer] = []

    class ReachesIdle(Observer):
        def on_idle(self) -> None:
            idle.append(self)

    # For a call that blocks. The simulator's watchdog sees only one that spins.
    signal.alarm(60 + len(scenario.events) * scenario.config.max_model_len // 1000)
    found = play(scenario, backend, [ReachesIdle]).violations
    # Another bug is not this test's concern, unless it cut the episode short and so may hide ours.
    is_whole = len(idle) == len(scenario.config.nodes)
    return [each for each in found if each.invariant == invariant or not is_whole]
