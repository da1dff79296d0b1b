"""The pre-merge gate: does head break an invariant that held on base?

Both trees run the same episodes. A violation that both show is an old bug. One that only one tree
shows is shrunk for as long as the trees disagree on it, and the other tree is then searched near
that trace, because a harmless change of policy can move an old bug to another history.
"""

import itertools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from msgspec.structs import replace

from pagedcheck.properties.campaign import (
    MAX_HANGS,
    Budget,
    Progress,
    Result,
    Search,
    batches,
    count_hangs,
)
from pagedcheck.properties.causes import Causes
from pagedcheck.properties.changes import as_ranges, changed_lines
from pagedcheck.properties.coverage import Coverage
from pagedcheck.properties.known import still_open
from pagedcheck.properties.line_watch import Line
from pagedcheck.properties.neighbours import FAR, NEAR
from pagedcheck.properties.plan import Plan
from pagedcheck.properties.pool import Pool
from pagedcheck.properties.runner import HANG, Batch, Runner, Witness, tries_for
from pagedcheck.properties.shrink import shrink
from pagedcheck.spec.finding import Finding, Status
from pagedcheck.spec.scenario import Scenario

SCOUTING_SHARE = 0.25
"""The part of the budget that learns which episodes reach the changed lines."""
RARE = 0.25
"""A line that a larger share of episodes reaches needs no aiming."""
ENOUGH_WITNESSES = 3
PLENTY_OF_WITNESSES = 25
NEIGHBOURS_A_TASK = 100
OLD_BUG_TRIES = 200
"""Shrinking tries for a bug that is not the change's. Enough to shed most events and features."""


@dataclass
class GateResult(Result):
    num_changed_lines: int = 0
    unreached_lines: dict[str, list[str]] = field(default_factory=dict)


def run_gate(base: Pool, head: Pool, search: Search, progress: Progress) -> GateResult:
    """The pools' targets must log decisions."""
    assert base.target.tree is not None and head.target.tree is not None
    progress("Loading both trees", 0)
    changed = changed_lines(base.target.tree.root, head.target.tree.root)
    gate = _Gate(base, head, search, progress)
    result = GateResult(gate.coverage, num_changed_lines=len(changed))
    try:
        gate.search(changed)
        gate.label()
    except KeyboardInterrupt:
        gate.problem = "The gate was interrupted."
    finally:
        gate.threads.shutdown(wait=False, cancel_futures=True)
    result.findings = gate.findings()
    result.unreached_lines = as_ranges(changed - gate.reached.keys(), head.target.tree.root)
    result.problem = gate.problem or gate.shortfall()
    result.seconds = time.monotonic() - gate.budget.start
    return result


class _Gate:
    def __init__(self, base: Pool, head: Pool, search: Search, progress: Progress) -> None:
        self.base, self.head, self.options, self.progress = base, head, search, progress
        self.coverage = Coverage(search.features, head.submit(Runner.lacks).result())
        self.base_coverage = Coverage(search.features, base.submit(Runner.lacks).result())
        self.budget = Budget(search)
        self.threads = ThreadPoolExecutor(2 * head.jobs)
        self.plans: dict[int, Plan] = {}
        """By first episode."""
        self.reached: dict[Line, list[int]] = {}
        self.on_both: list[Witness] = []
        self.on_head: list[Witness] = []
        self.on_base: list[Witness] = []
        self.decisions_differ = False
        self.problem: str | None = None
        self.suspects = self._judged_by(lambda w: self._one_sided(w, head, base, "new"))
        self.gone = self._judged_by(lambda w: self._one_sided(w, base, head, "fixed"))
        self.shared = self._judged_by(self._shared)
        self.num_hangs = 0

    # Searching

    def search(self, changed: set[Line]) -> None:
        plan = Plan.with_edges(self.options.seed, self.coverage.features)
        scouted = self._run(plan, 0, SCOUTING_SHARE, changed)
        rare = [found for _, found in sorted(self.reached.items()) if len(found) < RARE * scouted]
        # Each rarely reached line gets the same share of the aimed episodes.
        aims = tuple(
            index for found in rare for index in itertools.islice(itertools.cycle(found), 4)
        )
        if self.problem is None:
            self._run(replace(plan, aims=aims), scouted, 1.0, changed - self.reached.keys())

    def _run(self, plan: Plan, first: int, share: float, watch: set[Line]) -> int:
        """Returns the number of the next episode."""
        self.plans[first] = plan
        for_head, for_base, done = itertools.tee(self.budget.ranges(first, share), 3)
        pairs = zip(
            batches(self.head, plan, for_head, watch),
            batches(self.base, plan, for_base),
            done,
            strict=True,
        )
        for on_head, on_base, episodes in pairs:
            self._compare(on_head, on_base)
            first = episodes.stop
            self.progress("Searching both trees", 0.8 * self.budget.spent(first))
            self.num_hangs += count_hangs(on_head) + count_hangs(on_base)
            if self.num_hangs >= MAX_HANGS or (self.options.fail_fast and self._has_new()):
                self.problem = "The search stopped early."
                break
        return first

    def _compare(self, on_head: Batch, on_base: Batch) -> None:
        self.coverage.add(on_head)
        self.base_coverage.add(on_base)
        for line, episodes in on_head.reached.items():
            self.reached.setdefault(line, []).extend(episodes)
        clean = on_head.digests.keys() & on_base.digests.keys()
        self.decisions_differ |= any(on_head.digests[i] != on_base.digests[i] for i in clean)

        def broken(witness: Witness) -> tuple[int, str]:
            return witness.episode, witness.cause.symptom[0]

        in_head, in_base = set(map(broken, on_head.witnesses)), set(map(broken, on_base.witnesses))
        for witness in on_head.witnesses:
            (self.on_both if broken(witness) in in_base else self.on_head).append(witness)
        self.on_base += [witness for witness in on_base.witnesses if broken(witness) not in in_head]

    def _scenario(self, witness: Witness) -> Scenario:
        first = max(first for first in self.plans if first <= witness.episode)
        return self.plans[first].episode(witness.episode)

    # Labelling

    def _judged_by(self, judge: Callable[[Witness], Finding | None]) -> Causes:
        """A judge talks to both servers, so it runs in a thread here and not in a worker."""
        return Causes(lambda witness: self.threads.submit(judge, witness))

    def _has_new(self) -> bool:
        self.suspects.add(self.on_head[self.suspects.num_witnesses :])
        self.suspects.finish()
        return any(finding.status == "new" for finding in self.suspects.findings)

    def label(self) -> None:
        # The old bugs first: most one-sided witnesses turn out to be one of them.
        self.progress("Shrinking what both trees break", 0.8)
        self.shared.add(self.on_both)
        self.shared.finish()
        old = [finding.cause for finding in self.shared.findings if finding.status == "existing"]
        old += [known.finding.cause for known in still_open(self.base, self.options.known)]

        def may_be_another(witness: Witness) -> bool:
            # A new bug with an old one's symptom also shows in episodes that lack its features.
            return not (self.decisions_differ and any(c.explains(witness.cause) for c in old))

        self.progress("Shrinking what one tree breaks", 0.9)
        self.suspects.add(filter(may_be_another, self.on_head[self.suspects.num_witnesses :]))
        self.gone.add(filter(may_be_another, self.on_base))
        self.suspects.finish()
        self.gone.finish()

    def _shared(self, witness: Witness) -> Finding | None:
        scenario, symptom = self._scenario(witness), witness.cause.symptom
        # Shrunk on base, since on head it could slip into a new bug with the same symptom.
        finding = self.base.submit(Runner.shrink, scenario, symptom, OLD_BUG_TRIES).result()
        if finding and (
            seen := self.head.submit(Runner.violation, finding.scenario, symptom).result()
        ):
            return Finding(finding.scenario, seen, "existing")
        finding = self.head.submit(Runner.shrink, scenario, symptom).result()
        return finding and replace(finding, status=self._status(finding, self.base, "new"))

    def _one_sided(
        self, witness: Witness, here: Pool, there: Pool, status: Status
    ) -> Finding | None:
        scenario, symptom = self._scenario(witness), witness.cause.symptom

        def only_here(candidate: Scenario) -> bool:
            fails = here.submit(Runner.violation, candidate, symptom, True).result()
            return fails is not None and not _breaks(there, candidate, symptom[0])

        for candidate in (shrink(scenario, only_here, tries_for(symptom)), scenario):
            if violation := here.submit(Runner.violation, candidate, symptom).result():
                finding = Finding(candidate, violation)
                return replace(finding, status=self._status(finding, there, status))
        return None

    def _status(self, finding: Finding, there: Pool, if_absent: Status) -> Status:
        if _breaks(there, finding.scenario, finding.violation.invariant):
            return "existing"
        # A change that alters no decision in any clean episode can't have moved a bug.
        witnesses = self.on_head if if_absent == "new" else self.on_base
        count = sum(finding.cause.explains(witness.cause) for witness in witnesses)
        if not self.decisions_differ and count >= ENOUGH_WITNESSES:
            return if_absent
        # An old bug may be rare enough to hide from the near ones. Only "new" is worth the wait.
        end = FAR.stop if if_absent == "new" and count < PLENTY_OF_WITNESSES else NEAR.stop
        for first in range(0, end, 2 * NEIGHBOURS_A_TASK):
            halves = (first, first + NEIGHBOURS_A_TASK)
            tasks = [
                there.submit(Runner.search_near, finding, range(n, n + NEIGHBOURS_A_TASK))
                for n in halves
            ]
            if any(task.result() for task in tasks):
                return "existing"
        return if_absent

    def findings(self) -> list[Finding]:
        # An existing bug that only base's episodes met has no trace that fails on head.
        fixed = [finding for finding in self.gone.findings if finding.status == "fixed"]
        candidates = sorted(
            self._excuse_known(self.shared.findings + self.suspects.findings) + fixed,
            key=lambda finding: (len(finding.cause.ingredients), len(finding.scenario.events)),
        )
        kept: list[Finding] = []
        for finding in candidates:
            if not any(
                f.status == finding.status and f.cause.explains(finding.cause) for f in kept
            ):
                kept.append(finding)
        return sorted(kept, key=lambda finding: finding.violation.symptom)

    def _excuse_known(self, findings: list[Finding]) -> list[Finding]:
        """A known trace that head fails and base passes says that this new defect is accepted."""
        accepted = [
            known.finding.cause
            for known in still_open(self.head, self.options.known)
            if not _breaks(self.base, known.finding.scenario, known.finding.violation.invariant)
        ]
        return [
            replace(finding, status="known")
            if finding.status == "new" and any(cause.explains(finding.cause) for cause in accepted)
            else finding
            for finding in findings
        ]

    def shortfall(self) -> str | None:
        for causes in (self.suspects, self.gone, self.shared):
            if causes.problem:
                return causes.problem
        if lost := [name for name in self.coverage.lacking if name in self.base_coverage.checked]:
            return (
                f"Base runs {', '.join(lost)}, and head refuses: {self.coverage.lacking[lost[0]]}."
            )
        return self.coverage.shortfall


def _breaks(pool: Pool, scenario: Scenario, invariant: str) -> bool:
    violations = pool.submit(Runner.violations, scenario, invariant == HANG).result()
    return any(violation.invariant == invariant for violation in violations)
