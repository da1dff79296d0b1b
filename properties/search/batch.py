"""What a worker process is asked to search, and what it sends back."""

from collections import Counter
from typing import get_origin

from msgspec import Struct, convert, field

from pagedcheck.properties.branches.sites import Branch
from pagedcheck.properties.generate.pairs import Pair
from pagedcheck.simulator.world import Outcome
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.features import features_of, options_of, preconditions_of
from pagedcheck.spec.finding import Cause
from pagedcheck.spec.scenario import Scenario

BATCH = 20
"""Episodes. A batch is the unit of work, of guidance and of sharding."""


class Hints(Struct, frozen=True):
    """What the search so far has to say about one batch."""

    parents: tuple[Scenario | None, ...] = ()
    """For each episode, the scenario to vary. Without one it is drawn afresh."""
    watch: frozenset[Branch] = frozenset()
    pairs: tuple[tuple[Pair, ...], ...] = ()
    """For each episode, options that have not met yet and that it should bring together."""


class Witness(Struct, frozen=True):
    episode: int
    cause: Cause
    """With the preconditions of the whole episode, which is not shrunk yet."""
    scenario: Scenario


class Tally(Struct):
    episodes: int = 0
    steps: int = 0
    situations: dict[str, Counter[str]] = {}
    """What was reached, in episodes with each feature. The key "" counts all episodes."""
    episodes_with: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    refused_features: dict[str, Counter[str]] = {}
    met: dict[str, set[str]] = {}
    """For each option, all that it has shared an episode with."""
    met_if_run: dict[str, set[str]] = {}
    """The same, of the scenarios that were refused."""

    def add(self, other: "Tally") -> None:
        self.episodes += other.episodes
        self.steps += other.steps
        self.episodes_with.update(other.episodes_with)
        self.refusals.update(other.refusals)
        for feature, situations in other.situations.items():
            self.situations.setdefault(feature, Counter()).update(situations)
        for feature, reasons in other.refused_features.items():
            self.refused_features.setdefault(feature, Counter()).update(reasons)
        for ours, theirs in ((self.met, other.met), (self.met_if_run, other.met_if_run)):
            for option, others in theirs.items():
                ours.setdefault(option, set()).update(others)


def decode_counter(kind: type, value: object) -> Counter[str]:
    """msgspec's hook, for whatever holds a `Tally`."""
    assert get_origin(kind) is Counter
    return Counter(convert(value, dict[str, int]))


class Run(Struct, frozen=True):
    """An episode that the target took, as the guide needs to know it."""

    episode: int
    steps: int
    situations: tuple[str, ...]
    preconditions: frozenset[str]
    is_clean: bool


class Batch(Tally):
    scenarios: dict[int, Scenario] = {}
    refused: dict[str, Scenario] = {}
    """One for each reason."""
    runs: list[Run] = []
    witnesses: list[Witness] = []
    reached: dict[Branch, list[int]] = {}
    """For each watched branch, the episodes that ran it."""
    digests: dict[int, int] = {}
    """For each episode without a violation, a hash of all that the scheduler decided."""

    def record(self, index: int, scenario: Scenario, outcome: Outcome | Unsupported) -> None:
        self.episodes += 1
        self.scenarios[index] = scenario
        if isinstance(outcome, Unsupported):
            self.record_refusal(scenario, outcome)
            return
        self.steps += outcome.steps
        if outcome.decisions and not outcome.violations:
            self.digests[index] = hash(tuple(outcome.decisions))
        situations, features = outcome.situations.items(), features_of(scenario)
        for feature in ("", *features):
            self.episodes_with[feature] += 1
            if (counts := self.situations.get(feature)) is None:
                counts = self.situations[feature] = Counter()
            for name, count in situations:
                counts[name] = counts.get(name, 0) + count
        preconditions, is_clean = preconditions_of(scenario), not outcome.violations
        _note_meeting(self.met, options_of(scenario))
        self.runs.append(
            Run(index, outcome.steps, tuple(outcome.situations), preconditions, is_clean)
        )
        for violation in outcome.violations:
            self.witnesses.append(Witness(index, Cause(violation.symptom, preconditions), scenario))

    def record_refusal(self, scenario: Scenario, refusal: Unsupported) -> None:
        self.refusals[str(refusal)] += 1
        self.refused.setdefault(str(refusal), scenario)
        for feature in features_of(scenario):
            self.refused_features.setdefault(feature, Counter())[str(refusal)] += 1
        _note_meeting(self.met_if_run, options_of(scenario))


def _note_meeting(met: dict[str, set[str]], options: frozenset[str]) -> None:
    for option in options:
        met.setdefault(option, set()).update(options)
