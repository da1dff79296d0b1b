"""What the patches of the listed defects say of head's failures."""

from pagedcheck.properties.cures import defect_behind
from pagedcheck.properties.search.defects import defect_of
from pagedcheck.properties.search.known import Known, remedies_for
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.finding import Finding, Symptom


class Remedies:
    def __init__(self, pool: Workers, known: list[Known]) -> None:
        self.pool, self.known, self.remedies = pool, known, remedies_for(pool, known)
        self._uncured: dict[Symptom, list[Finding]] = {}

    def defect_behind(self, finding: Finding, is_shrunk: bool = False) -> str | None:
        if not self.remedies:
            return None
        return self.pool.submit(defect_behind, finding, self.remedies, is_shrunk).result()

    def uncured(self, symptom: Symptom) -> list[Finding]:
        """The known traces that have no patch, or one that does not apply or work on this tree."""
        if symptom not in self._uncured:
            alike = [each for each in self.known if each.finding.violation.symptom == symptom]
            self._uncured[symptom] = [each.finding for each in alike if not self._cures(each)]
        return self._uncured[symptom]

    def are_decisive(self, symptom: Symptom) -> bool:
        """Whether a failure with this symptom that no patch cures can't be a listed defect."""
        return bool(self.remedies) and not self.uncured(symptom)

    def _cures(self, known: Known) -> bool:
        own = [remedy for remedy in self.remedies if remedy.defect == defect_of(known.path)]
        return bool(own and self.pool.submit(defect_behind, known.finding, own, False).result())
