"""Labels what a comparison found: new, existing or fixed.

A violation that both trees show is an old bug. One that only one tree shows is shrunk for as long
as the trees disagree on it, and the other tree is then searched near that trace, because a
harmless change of policy can move an old bug to another history.
"""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from msgspec.structs import replace

from pagedcheck.properties.gate.comparison import Comparison
from pagedcheck.properties.generate.neighbours import NEAR, REMOTE
from pagedcheck.properties.isolation import HANG
from pagedcheck.properties.runner import Runner, tries_for
from pagedcheck.properties.search.batch import Witness
from pagedcheck.properties.search.causes import Causes, distinct
from pagedcheck.properties.search.known import Known, still_open
from pagedcheck.properties.shrink.scenarios import shrink
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.finding import Cause, Finding, Status, Symptom
from pagedcheck.spec.scenario import Scenario

ENOUGH_WITNESSES = 3
PLENTY_OF_WITNESSES = 25
NEIGHBOURS_A_TASK = 100
OLD_BUG_TRIES = 200
"""Shrinking tries for a bug that is not the change's. Enough to shed most events and features."""


class Labeller:
    def __init__(self, comparison: Comparison) -> None:
        self.seen = comparison
        self.base, self.head = base, head = comparison.base, comparison.head
        self.threads = ThreadPoolExecutor(2 * head.jobs)
        self.old: list[Cause] = []
        self._judged: set[int] = set()
        self.suspects = self._judged_by(lambda w: self._one_sided(w, head, base, "new"))
        self.gone = self._judged_by(lambda w: self._one_sided(w, base, head, "fixed"))
        self.shared = self._judged_by(self._shared)

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)

    @cached_property
    def _known_on_base(self) -> list[Known]:
        return still_open(self.base, self.seen.search.known)

    def _judged_by(self, judge: Callable[[Witness], Finding | None]) -> Causes:
        """A judge talks to both servers, so it runs in a thread here and not in a worker."""
        return Causes(lambda witness: self.threads.submit(judge, witness))

    def has_new(self, is_final: bool = False) -> bool:
        """While the search goes on, it judges only the symptoms that head keeps gaining."""
        # More witnesses come cheaper than the search on base that few of them would call for.
        margin = PLENTY_OF_WITNESSES if self.seen.decisions_differ else ENOUGH_WITNESSES
        symptoms = self._lopsided(margin)
        if is_final:
            symptoms = {witness.cause.symptom for witness in self.seen.on_head}
        if symptoms:
            self._judge_shared(symptoms)
            self._judge_suspects(symptoms)
        return any(finding.status == "new" for finding in self.suspects.findings)

    def label(self) -> None:
        # The old bugs first: most one-sided witnesses turn out to be one of them.
        self.seen.progress("Shrinking what both trees break", 0.8)
        self._judge_shared({witness.cause.symptom for witness in self.seen.on_both})
        self.seen.progress("Shrinking what one tree breaks", 0.9)
        self.gone.add(w for w in self.seen.on_base if not self._is_old(w.cause))
        self.has_new(is_final=True)
        self.gone.finish()

    def _lopsided(self, margin: int) -> set[Symptom]:
        """A moved bug leaves some episodes as it enters others. One that only enters them may be
        a new bug, whose episodes all happen to have an old one's features. Shrinking tells.
        """
        on_head, on_base = (
            Counter(witness.cause.symptom for witness in witnesses)
            for witnesses in (self.seen.on_head, self.seen.on_base)
        )
        return {s for s, count in on_head.items() if count > 2 * on_base[s] + margin}

    def _unjudged(self, witnesses: list[Witness], symptoms: set[Symptom]) -> list[Witness]:
        chosen = [w for w in witnesses if w.cause.symptom in symptoms and id(w) not in self._judged]
        self._judged.update(map(id, chosen))
        return chosen

    def _judge_shared(self, symptoms: set[Symptom]) -> None:
        self.shared.add(self._unjudged(self.seen.on_both, symptoms))
        self.shared.finish()
        self.old = [f.cause for f in self.shared.findings if f.status == "existing"]
        self.old += [known.finding.cause for known in self._known_on_base]

    def _judge_suspects(self, symptoms: set[Symptom]) -> None:
        lopsided = self._lopsided(ENOUGH_WITNESSES)
        self.suspects.add(
            witness
            for witness in self._unjudged(self.seen.on_head, symptoms)
            if witness.cause.symptom in lopsided or not self._is_old(witness.cause)
        )
        self.suspects.finish()

    def _is_old(self, cause: Cause) -> bool:
        """Whether it looks like a bug of base that a change of policy has moved."""
        return self.seen.decisions_differ and any(old.explains(cause) for old in self.old)

    def _shared(self, witness: Witness) -> Finding | None:
        scenario, symptom = witness.scenario, witness.cause.symptom
        # Shrunk on base, since on head it could slip into a new bug with the same symptom.
        finding = self.base.submit(Runner.shrink, scenario, symptom, OLD_BUG_TRIES).result()
        seen = finding and self.head.submit(Runner.violation, finding.scenario, symptom).result()
        if finding and seen:
            return Finding(finding.scenario, seen, "existing")
        finding = self.head.submit(Runner.shrink, scenario, symptom).result()
        return finding and replace(finding, status=self._status(finding, self.base, "new"))

    def _one_sided(
        self, witness: Witness, here: Workers, there: Workers, status: Status
    ) -> Finding | None:
        scenario, symptom = witness.scenario, witness.cause.symptom

        def only_here(candidate: Scenario) -> bool:
            fails = here.submit(Runner.violation, candidate, symptom, True).result()
            return fails is not None and not _breaks(there, candidate, symptom[0])

        for candidate in (shrink(scenario, only_here, tries_for(symptom)), scenario):
            if violation := here.submit(Runner.violation, candidate, symptom).result():
                finding = Finding(candidate, violation)
                return replace(finding, status=self._status(finding, there, status))
        return None

    def _status(self, finding: Finding, there: Workers, if_absent: Status) -> Status:
        invariant = finding.violation.invariant
        if self._is_old(finding.cause) or _breaks(there, finding.scenario, invariant):
            return "existing"
        # A change that alters no decision in any clean episode can't have moved a bug.
        witnesses = self.seen.on_head if if_absent == "new" else self.seen.on_base
        alike = [w for w in witnesses if w.cause.symptom == finding.cause.symptom]
        if not self.seen.decisions_differ and len(alike) >= ENOUGH_WITNESSES:
            return if_absent
        count = sum(finding.cause.explains(witness.cause) for witness in alike)
        # An old bug may be rare enough to hide from the near ones. Only "new" is worth the wait.
        end = REMOTE.stop if if_absent == "new" and count < PLENTY_OF_WITNESSES else NEAR.stop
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
        return distinct(self._excuse_known(self.shared.findings + self.suspects.findings) + fixed)

    def _excuse_known(self, findings: list[Finding]) -> list[Finding]:
        """A known trace that head fails and base passes says that this new defect is accepted."""
        old = {(known.path, known.finding.violation.invariant) for known in self._known_on_base}
        accepted = [
            known.finding.cause
            for known in still_open(self.head, self.seen.search.known)
            if (known.path, known.finding.violation.invariant) not in old
        ]
        return [
            replace(finding, status="known")
            if finding.status == "new" and any(cause.explains(finding.cause) for cause in accepted)
            else finding
            for finding in findings
        ]

    @property
    def problem(self) -> str | None:
        return self.suspects.problem or self.gone.problem or self.shared.problem


def _breaks(pool: Workers, scenario: Scenario, invariant: str) -> bool:
    violations = pool.submit(Runner.violations, scenario, invariant == HANG).result()
    return any(violation.invariant == invariant for violation in violations)
