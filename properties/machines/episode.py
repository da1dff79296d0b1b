"""An episode that is played one event at a time, by a state machine or by a program."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.properties.isolation import DEATH, HANG
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.simulator.world import Outcome, World
from pagedcheck.spec import trace
from pagedcheck.spec.config import Config, plain
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.finding import Cause, Finding, Violation
from pagedcheck.spec.scenario import Event, Scenario


class Violated(AssertionError):
    def __init__(self, finding: Finding) -> None:
        super().__init__(f"{finding.violation.invariant}: {finding.violation.message}")
        self.finding = finding


class Episode:
    """Each method may raise `Unsupported`."""

    def __init__(self, runner: Runner, config: Config, known: Sequence[Cause] = ()) -> None:
        self.runner, self.config, self.known = runner, config, known
        self.events: list[Event] = []
        self.fatal: list[Violation] = []
        """What would have ended this process."""
        with runner.guard(self.scenario):
            self.world = World(config, runner.backend, runner.observers)

    @property
    def scenario(self) -> Scenario:
        return Scenario(self.config, tuple(self.events))

    @property
    def is_over(self) -> bool:
        return self.world.is_over or bool(self.fatal)

    def play(self, event: Event) -> None:
        if self.is_over:
            return
        self.events.append(event)
        if self.runner.needs_isolation:  # So a child tries first, to the end of the episode.
            violations = self.runner.violations(self.scenario, hasty=True)
            self.fatal = [each for each in violations if each.invariant in (DEATH, HANG)]
        if not self.fatal:
            with self._guarded():
                self.world.apply(event)

    def drain(self) -> Outcome:
        if not self.is_over:
            with self._guarded():
                self.world.drain()
            self.world.close()
        return self.world.outcome()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self.runner.guard(self.scenario), self.world.guarded():
            yield

    def check(self, invariants: Collection[str] | None = None) -> None:
        """Raise the first violation of these that no known cause explains. None: of any."""
        for violation in (*self.world.log.violations.values(), *self.fatal):
            if invariants is None or violation.invariant in invariants:
                finding = Finding(self.scenario, violation)
                if not any(cause.explains(finding.cause) for cause in self.known):
                    raise Violated(finding)

    # For programs

    def apply(self, event: str, **fields: Any) -> None:
        """An event, as a trace spells it. Raises `AssertionError` once an invariant is broken."""
        events = [*map(plain, self.events), {"event": event, **fields}]
        self.play(_parsed(plain(self.config), events).events[-1])
        self.check()

    def finish(self) -> None:
        """Land every transfer, and step until all is idle."""
        try:
            self.drain()
        finally:
            self.world.close()
        self.check()


def _parsed(config: Mapping[str, Any], events: list[Any]) -> Scenario:
    parsed = trace.from_plain(
        {"format": trace.FORMAT, "kind": "scenario", "config": config, "events": events}
    )
    assert isinstance(parsed, trace.Trace)
    return parsed.scenario


def start_episode(
    config: Mapping[str, Any], vllm: str | None = None, mutant: str | None = None, **plugins: Any
) -> Episode:
    """Loads vLLM into this process, where a debugger can follow it. With no `vllm`, the reference.

    `config` is that of a trace, and `plugins` are the command's options, such as `scheduler_cls`.
    """
    tree = None if vllm is None else find_tree(vllm)
    runner = Runner(Target(tree, Plugins(**plugins), mutant))
    try:
        return Episode(runner, _parsed(config, []).config)
    except Unsupported as refusal:
        raise Unsupported(f"{runner.target.title} can't run this: {refusal}") from None
