"""Every order of events for a few requests, breadth first, with equal states merged.

A real scheduler can't be copied faithfully, so each state is reached again by playing its events.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct

from pagedcheck.properties.exhaustive.fingerprint import Fingerprints
from pagedcheck.properties.exhaustive.limits import MAX_STATES
from pagedcheck.properties.runner import Runner
from pagedcheck.simulator.decisions import DecisionLog
from pagedcheck.simulator.world import World
from pagedcheck.spec.config import Config
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.finding import Cause, Finding
from pagedcheck.spec.scenario import Abort, Arrive, Event, Land, Scenario, Speak, Tick

Events = tuple[Event, ...]


class Scope(NamedTuple):
    name: str
    config: Config
    requests: tuple[Arrive, ...]
    aborts: int = 1
    """The most in one history."""
    max_states: int = MAX_STATES


class Exploration(Struct):
    states: int = 0
    transitions: int = 0
    depth: int = 0
    """The longest of the shortest ways to a state, in events."""
    problem: str | None = None
    """Why it is not complete."""
    situations: set[str] = set()
    findings: list[Finding] = []
    """For each cause, the first and so shortest history."""


def explore(runner: Runner, scope: Scope) -> Exploration:
    # A log of decisions would tell every history from every other.
    checks = [each for each in runner.observers if each is not DecisionLog]
    result = Exploration()
    try:
        with runner.reporting_drift(Scenario(scope.config, scope.requests)):
            _explore(scope, lambda: World(scope.config, runner.backend, checks), result)
    except Unsupported as refusal:  # It may come with any event. What was found by then stands.
        result.problem = str(refusal)
    return result


def _explore(scope: Scope, fresh: Callable[[], World], result: Exploration) -> None:
    fingerprints = Fingerprints(fresh(), fresh())
    seen: set[tuple[bytes, int]] = set()
    causes: set[Cause] = set()
    queue: deque[Events] = deque([()])
    while queue:
        events, world = queue.popleft(), fresh()
        result.transitions += bool(events)
        with world.guarded():
            for event in events:
                world.apply(event)
            state = fingerprints.of(world), _count_aborts(events)
            if state in seen:
                continue
            if len(seen) >= scope.max_states:
                result.problem = f"more than {scope.max_states:,} states"
                break
            seen.add(state)
            result.states, result.depth = len(seen), len(events)
            result.situations.update(world.log.situations)
            queue += ((*events, event) for event in _possible(scope, world, events))
            world.drain()  # From every state, all must be able to end and leave nothing behind.
        for violation in world.log.violations.values():
            finding = Finding(Scenario(scope.config, events), violation)
            if finding.cause not in causes:
                causes.add(finding.cause)
                result.findings.append(finding)


def _count_aborts(events: Events) -> int:
    return sum(isinstance(event, Abort) for event in events)


def _possible(scope: Scope, world: World, events: Events) -> Iterator[Event]:
    """Each event that may change something."""
    yield from (request for request in scope.requests if request not in events)
    yield from (Tick(node=name) for name, node in world.nodes.items() if not node.is_asleep)
    yield from map(Land, range(len(world.network.ready())))
    for request in world.main.ledger.requests.values():
        if request.session and request.session.unsent and not request.finished:
            yield Speak(request.name)
    if _count_aborts(events) < scope.aborts:
        requests = (r for node in world.nodes.values() for r in node.ledger.requests.values())
        for name in sorted({request.name for request in requests if not request.finished}):
            yield from (Abort(name), Abort(name, mid_step=True))
