"""Sorts the witnesses of a search by cause, shrinking only those that nothing explains yet."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait

from msgspec.structs import replace

from pagedcheck.properties.isolation import did_not_repeat
from pagedcheck.properties.search.batch import Witness
from pagedcheck.spec.finding import Cause, Finding, Symptom

MAX_SHRINKS = 10
"""For each symptom. A fault with more routes than this has been reported well enough."""


class _Lane:
    """One symptom's witnesses. They are taken strictly in order, so timing changes nothing."""

    def __init__(self) -> None:
        self.queue: deque[Witness] = deque()
        self.current: tuple[Witness, Future[Finding | None]] | None = None
        self.explained: list[Cause] = []
        self.findings: list[Finding] = []
        self.num_shrinks = 0


class Causes:
    def __init__(
        self, shrink: Callable[[Witness], "Future[Finding | None]"], known: Iterable[Cause] = ()
    ) -> None:
        self._shrink = shrink
        self._known = list(known)
        self._lanes: dict[Symptom, _Lane] = {}
        self.known_seen: set[Cause] = set()
        self.problem: str | None = None

    def add(self, witnesses: Iterable[Witness]) -> None:
        for witness in witnesses:
            self._lanes.setdefault(witness.cause.symptom, _Lane()).queue.append(witness)
        for lane in self._lanes.values():
            self._advance(lane)

    def finish(self, after_each: Callable[[], object] = lambda: None) -> None:
        while pending := [lane.current[1] for lane in self._lanes.values() if lane.current]:
            wait(pending, return_when="FIRST_COMPLETED")
            self.add(())
            after_each()

    def _is_known(self, cause: Cause) -> bool:
        matches = [known for known in self._known if known.explains(cause)]
        self.known_seen.update(matches)
        return bool(matches)

    def _advance(self, lane: _Lane) -> None:
        while lane.queue or lane.current:
            if lane.current is not None:
                witness, future = lane.current
                if not future.done():
                    return
                self._record(lane, witness, future.result())
                lane.current = None
                continue
            witness = lane.queue.popleft()
            cause = witness.cause
            if self._is_known(cause) or any(each.explains(cause) for each in lane.explained):
                continue
            # The cap must never hide the first new finding of a symptom.
            if lane.num_shrinks < MAX_SHRINKS or not any(f.status == "new" for f in lane.findings):
                lane.num_shrinks += 1
                lane.current = witness, self._shrink(witness)

    def _record(self, lane: _Lane, witness: Witness, finding: Finding | None) -> None:
        if finding is None:
            self.problem = did_not_repeat(f"Episode {witness.episode}", witness.cause.symptom[0])
            return
        cause = finding.cause
        lane.explained += [cause, witness.cause]
        peers = [other for other in lane.findings if other.status == finding.status]
        if self._is_known(cause) or any(other.cause.explains(cause) for other in peers):
            return
        superseded = [other for other in peers if cause.explains(other.cause)]
        lane.findings = [other for other in lane.findings if other not in superseded]
        lane.findings.append(replace(finding, episode=witness.episode))

    @property
    def findings(self) -> list[Finding]:
        return [finding for _, lane in sorted(self._lanes.items()) for finding in lane.findings]

    @property
    def new(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == "new"]

    @property
    def unshrunk(self) -> list[Witness]:
        """The witnesses that are being shrunk, each with those that wait behind it."""
        busy = [(lane.current[0], *lane.queue) for lane in self._lanes.values() if lane.current]
        return [witness for witnesses in busy for witness in witnesses]


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """The plainest finding of each cause and status."""
    kept: list[Finding] = []
    for finding in sorted(
        findings, key=lambda f: (len(f.cause.preconditions), len(f.scenario.events))
    ):
        if not any(f.status == finding.status and f.cause.explains(finding.cause) for f in kept):
            kept.append(finding)
    return sorted(kept, key=lambda finding: finding.violation.symptom)
