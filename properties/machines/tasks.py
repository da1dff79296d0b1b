"""What a worker process is asked to run a machine for, and what it sends back."""

from pathlib import Path

from msgspec import Struct

from pagedcheck.properties.search.batch import Batch
from pagedcheck.spec.finding import Cause, Finding


class MachineTask(Struct, frozen=True):
    machine: str
    features: tuple[str, ...]
    examples: int
    seed: str
    known: tuple[Cause, ...] = ()
    unreached: tuple[str, ...] = ()
    fail_fast: bool = False
    database: Path | None = None
    """A folder that keeps each example that fails. The next run tries those first."""


class MachineResult(Struct):
    batch: Batch
    findings: list[Finding] = []
    problem: str | None = None
