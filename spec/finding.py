"""Violations, and the causes by which findings are told apart."""

from typing import Literal

from msgspec import Struct, field

from pagedcheck.spec.features import preconditions_of
from pagedcheck.spec.kernel_cases import AnyCase
from pagedcheck.spec.scenario import Scenario

Culprit = Literal["scheduler", "connector", "worker", "kernel"]
Status = Literal["new", "known", "existing", "fixed"]
Symptom = tuple[str, str]
"""An invariant and a signature."""


class Violation(Struct, frozen=True):
    invariant: str
    signature: str
    """How it broke, with no block ids, request ids, line numbers or private names."""
    message: str
    culprit: Culprit = "scheduler"
    # For reports:
    node: str = "main"
    blocks: tuple[int, ...] = ()
    """The blocks at the heart of it."""
    writer: str = ""
    """Who put the wrong content there."""
    moment: int = 0
    """How many journal entries had begun."""
    request: str = ""
    """The request at the heart of it."""

    @property
    def symptom(self) -> Symptom:
        return self.invariant, self.signature


class Cause(Struct, frozen=True):
    symptom: Symptom
    preconditions: frozenset[str] = field(name="ingredients")  # As logbooks spell it.

    def explains(self, other: "Cause") -> bool:
        """Whether `other` shows the same symptom with all that this cause needs, or more."""
        return self.symptom == other.symptom and self.preconditions <= other.preconditions

    @property
    def text(self) -> str:
        return " | ".join((*self.symptom, " ".join(sorted(self.preconditions)))).strip()

    @classmethod
    def from_text(cls, text: str) -> "Cause":
        """Raises `ValueError`. Only a signature can have a bar in it."""
        invariant, rest = text.split("|", 1)
        signature, preconditions = rest.rsplit("|", 1)
        return cls((invariant.strip(), signature.strip()), frozenset(preconditions.split()))


class Finding(Struct, frozen=True):
    scenario: Scenario
    violation: Violation
    status: Status = "new"
    episode: int | None = None
    defect: str | None = None
    """The listed one whose patch cures it."""

    @property
    def cause(self) -> Cause:
        return Cause(self.violation.symptom, preconditions_of(self.scenario))


class KernelFinding(Struct, frozen=True):
    """Its cause is its symptom: the signature names the test, and what in it went wrong."""

    test: str
    case: AnyCase
    violation: Violation
    status: Status = "new"

    @property
    def cause(self) -> Cause:
        return Cause(self.violation.symptom, frozenset())
