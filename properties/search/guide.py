"""Steers half of a search towards what it has seen least of.

Bugs sit where features meet. So an episode is promising if it brought three things together that
seldom meet: a situation, such as a preemption, with any two other situations or preconditions. The
corpus holds promising episodes, and later episodes are variations of them.

A fifth of the episodes bring together options that have not met yet, for as long as there are any.
Later in a search, some go to the features that it has yet to exercise.

The hints for a batch follow from the batches up to a fixed one before it, so the number of workers
changes nothing.
"""

import zlib
from collections import Counter, deque
from collections.abc import Collection
from itertools import chain

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pagedcheck.properties.branches.sites import Branch
from pagedcheck.properties.generate.pairs import Pair, features_for, have_met, legal_pairs
from pagedcheck.properties.generate.plan import EPISODES_PER_CONFIG
from pagedcheck.properties.search.batch import BATCH, Batch, Hints, Run
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.spec.choices import SeededChoices
from pagedcheck.spec.features import FEATURES, features_of
from pagedcheck.spec.scenario import Scenario

CORPUS_SIZE = 600
TOURNAMENT = 12
"""A parent is the most promising of so many."""
FADING = 0.6
"""What is left of an episode's promise each time that it is a parent."""
FIRST_LEAD, LEAD_GROWS_EVERY, LONGEST_LEAD = 12, 4, 600
"""Batches that can be under way at once. The lead grows with the search, to fill a cluster."""
SET_UP_STEPS = 30
"""Building an engine takes about as long as these."""
SMALL_CONTEXT = 128
"""A variation of a longer one would take as long as dozens of episodes."""
MEETING_PERIOD, PAIRS_AN_EPISODE = 5, 8
MEETING_TRIES = 12
"""After so many, the tree is taken to refuse the pair."""
CATCH_UP_AFTER, CATCH_UP_TRIES = 40, 40
"""Batches, by when chance has exercised nearly every feature; episodes for each that is left."""
REFUSED_BATCHES = 6
"""An option that was drawn in so many and never ran is taken to be one that the tree lacks."""
ENOUGH_EXAMPLES = 12
"""Of a watched branch."""
RARE = 0.25
"""A watched branch that a larger share of episodes reaches needs no aiming."""


class CorpusEntry(Struct):
    scenario: Scenario
    promise: float


class GuideState(Struct):
    """What a guide has learnt. None of it is tied to the code that was searched."""

    corpus: list[CorpusEntry] = []
    names: list[str] = []
    meetings: bytes = b""
    """How often each three of the names have met, compressed."""
    num_batches: int = 0

    def meetings_array(self) -> NDArray[np.float32]:
        size = len(self.names)
        try:
            data = zlib.decompressobj().decompress(self.meetings, 4 * size**3 + 1)
        except zlib.error as error:
            raise ValueError(str(error)) from error
        return np.frombuffer(data, "<f4").reshape(size, size, size).copy()


class Guide:
    def __init__(
        self,
        seed: str,
        state: GuideState | None = None,
        features: Collection[str] = FEATURES,
        branches: Collection[Branch] = (),
    ) -> None:
        """Of `branches`, those that few episodes reach are aimed at."""
        state = state or GuideState()
        self._choose = SeededChoices(f"guide {seed} {state.num_batches}")
        self._corpus = [e for e in state.corpus if set(features_of(e.scenario)) <= set(features)]
        self._numbers = {name: number for number, name in enumerate(state.names)}
        self._meetings = state.meetings_array()
        self._num_batches = state.num_batches
        self._watched = frozenset(branches)
        self.examples: dict[Branch, list[Scenario]] = {}
        """For each of the branches that was reached, the first scenarios that did."""
        self._aims: list[Branch] = []
        self._unmet = dict.fromkeys(legal_pairs(tuple(features)), 0)
        """Each with the episodes that were given it."""
        self._coverage, self._catch_up_tries = Coverage(tuple(features), {}), Counter[str]()
        self._have_run: set[str] = set()
        self._refused: Counter[str] = Counter()
        lead = FIRST_LEAD + min(self._num_batches // LEAD_GROWS_EVERY, LONGEST_LEAD)
        self.hints = deque(self._next_hints() for _ in range(lead))
        """For the batches that may start now."""

    @property
    def state(self) -> GuideState:
        size = len(self._numbers)
        meetings = zlib.compress(self._meetings[:size, :size, :size].tobytes(), 1)
        return GuideState(list(self._corpus), list(self._numbers), meetings, self._num_batches)

    def learn(self, batch: Batch) -> None:
        """Batches must come in the order in which they took their hints."""
        self._num_batches += 1
        for run in batch.runs:
            rarity, scenario = self._count(run), batch.scenarios[run.episode]
            if run.is_clean and scenario.config.max_model_len <= SMALL_CONTEXT:
                # Counts grow with the search, which must not put the early episodes first.
                promise = rarity * self._num_batches / (run.steps + SET_UP_STEPS)
                self._keep(CorpusEntry(scenario, promise))
        self._note_branches(batch)
        self._coverage.total.add(batch)
        self._have_run.update(batch.met)
        self._refused.update(batch.met_if_run.keys())
        lacks = {name for name, n in self._refused.items() if n >= REFUSED_BATCHES} - self._have_run
        self._unmet = {
            pair: tries
            for pair, tries in self._unmet.items()
            if tries < MEETING_TRIES and lacks.isdisjoint(pair) and not have_met(pair, batch.met)
        }
        gained, rest = divmod(self._num_batches, LEAD_GROWS_EVERY)
        grows = rest == 0 and gained <= LONGEST_LEAD
        self.hints.extend(self._next_hints() for _ in range(1 + grows))

    def _keep(self, entry: CorpusEntry) -> None:
        corpus = self._corpus
        if len(corpus) < CORPUS_SIZE:
            corpus.append(entry)
            return
        rivals = [self._choose.integer(0, len(corpus) - 1) for _ in range(2)]
        corpus[min(rivals, key=lambda index: corpus[index].promise)] = entry

    def _count(self, run: Run) -> float:
        """Count what met in this episode, and say how rare that was."""
        names = (*run.situations, *sorted(run.preconditions))
        marks = np.array([self._numbers.setdefault(n, len(self._numbers)) for n in names], np.intp)
        if (missing := len(self._numbers) - len(self._meetings)) > 0:
            self._meetings = np.pad(self._meetings, (0, missing + 16))
        size = len(self._meetings)
        pairs = (marks[:, None] * size + marks).ravel()
        cells = (marks[: len(run.situations), None] * size**2 + pairs).ravel()
        flat = self._meetings.ravel()
        flat[cells] = counts = flat[cells] + 1
        # Whole numbers add up alike on every machine.
        return float((2**24 / np.square(counts)).astype(np.int64).sum())

    def _note_branches(self, batch: Batch) -> None:
        for branch, episodes in sorted(batch.reached.items()):
            if branch not in self.examples:
                self._aims.append(branch)
            examples = self.examples.setdefault(branch, [])
            if branch in self._watched:
                examples += [batch.scenarios[index] for index in episodes]
                if len(examples) >= ENOUGH_EXAMPLES:
                    self._watched -= {branch}
                    if len(examples) >= RARE * BATCH * self._num_batches:
                        self._aims.remove(branch)

    def _next_hints(self) -> Hints:
        parents: list[Scenario | None] = []
        for family in range(BATCH // EPISODES_PER_CONFIG):
            parents += [self._parent() if family % 2 else None] * EPISODES_PER_CONFIG
        pairs = [self._pairs() if index % MEETING_PERIOD == 1 else () for index in range(BATCH)]
        if name := self._unexercised():
            pairs[0] = ((name, name),)
        return Hints(tuple(parents), self._watched, tuple(pairs))

    def _unexercised(self) -> str | None:
        """A rare feature that is missed by chance would keep the search from passing."""
        if self._num_batches < CATCH_UP_AFTER:
            return None
        tries = self._catch_up_tries
        name = min(self._coverage.unreached, key=tries.__getitem__, default=None)
        if name is None or tries[name] >= CATCH_UP_TRIES:
            return None
        tries[name] += 1
        return name

    def _pairs(self) -> tuple[Pair, ...]:
        """Some that have not met, and that one episode can have."""
        # Most pairs meet by chance in the first batches.
        if self._num_batches < FIRST_LEAD or not self._unmet:
            return ()
        unmet, chosen = list(self._unmet), list[Pair]()
        for pair in (self._choose.pick(unmet) for _ in range(PAIRS_AN_EPISODE)):
            if pair not in chosen and features_for({*pair, *chain(*chosen)}) is not None:
                chosen.append(pair)
                self._unmet[pair] += 1
        return tuple(chosen)

    def _parent(self) -> Scenario | None:
        choose = self._choose
        if self._aims and choose.chance(80):
            examples = self.examples[choose.pick(self._aims)]
            small = [s for s in examples if s.config.max_model_len <= SMALL_CONTEXT]
            if small:
                return choose.pick(small)
        if not self._corpus:
            return None
        rivals = [choose.pick(self._corpus) for _ in range(TOURNAMENT)]
        best = max(rivals, key=lambda entry: entry.promise)
        best.promise *= FADING
        return best.scenario
