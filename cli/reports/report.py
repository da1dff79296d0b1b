"""What a command has to say, before it is put into any one format."""

from __future__ import annotations

import hashlib
import json
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from pagedcheck.adapters.trees.declarations import FILE, line_for
from pagedcheck.cli.reports.notes import change_notes, search_notes
from pagedcheck.cli.reports.serve_flags import serve_commands
from pagedcheck.properties.search.defects import defect_of
from pagedcheck.simulator.life import LifeEvent, Lifetime
from pagedcheck.spec import trace
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.config import plain
from pagedcheck.spec.errors import CouldNotCheck
from pagedcheck.spec.features import features_of
from pagedcheck.spec.files import write_whole
from pagedcheck.spec.finding import Finding, KernelFinding
from pagedcheck.spec.invariants import CATALOGUE, KERNEL_CATALOGUE
from pagedcheck.spec.kernel_cases import Serving

if TYPE_CHECKING:
    from pagedcheck.properties.gate.reach import Reach
    from pagedcheck.properties.search.coverage import Coverage
    from pagedcheck.properties.target import Target
    from pagedcheck.simulator.journal import Entry
    from pagedcheck.spec.protocols.state_changes import Frame

Verdict = Literal["holds", "violated", "could-not-check"]
EXIT_STATUS: dict[Verdict, int] = {"holds": 0, "violated": 1, "could-not-check": 3}
MAX_ROWS = 40
MAX_LIFE = 40


def printable(text: object) -> str:
    """Text from a trace or an exception, with nothing that a terminal or a parser would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


F = TypeVar("F", Finding, KernelFinding)
T = TypeVar("T")


@dataclass
class _Explained(Generic[F]):
    """A finding, with all that explains it."""

    finding: F
    path: Path
    target: Target

    @property
    def invariant(self) -> str:
        return printable(self.finding.violation.invariant)

    @property
    def claim(self) -> str:
        return (CATALOGUE | KERNEL_CATALOGUE).get(self.finding.violation.invariant, "")

    @property
    def message(self) -> str:
        return printable(self.finding.violation.message)

    @property
    def defect(self) -> str | None:
        cured = self.finding.defect if isinstance(self.finding, Finding) else None
        return cured or defect_of(self.path)

    @property
    def replay_command(self) -> str:
        words = "pagedcheck", "replay", str(self.path), *self.target.arguments
        return printable(shlex.join(words))

    @property
    def accepting_line(self) -> str:
        return line_for("accepted", printable(self.finding.cause.text), "why")

    @property
    def trace_text(self) -> str:
        return trace.dumps(_trace_of(self.finding))

    def as_json(self) -> dict[str, Any]:
        violation = self.finding.violation
        return {
            "invariant": violation.invariant,
            "status": self.finding.status,
            "defect": self.defect,
            "trace": str(self.path),
            "signature": violation.signature,
            "fault": violation.culprit,
            "message": violation.message,
        }


@dataclass
class KernelItem(_Explained[KernelFinding]):
    where: str = ""
    """The interpreter, or which GPU."""

    @property
    def features(self) -> tuple[str, ...]:
        case = self.finding.case
        return features_of(case.scenario) if isinstance(case, Serving) else ()

    @property
    def headline(self) -> str:
        return f"{self.invariant} ({printable(self.finding.violation.signature)})"

    @property
    def inputs(self) -> str:
        """The case, which has no text in it but the names of requests, and those escaped."""
        return "\n".join(f"{k}: {json.dumps(v)}" for k, v in plain(self.finding.case).items())

    def as_json(self) -> dict[str, Any]:
        case = self.finding.case
        return super().as_json() | {
            "features": list(self.features),
            "events": len(case.events) if isinstance(case, Serving) else 1,
            "test": self.finding.test,
            "ran_on": self.where,
        }


@dataclass
class Item(_Explained[Finding]):
    journal: list[Entry] = field(default_factory=list)
    life: Lifetime = field(default_factory=Lifetime)
    evidence: list[str] = field(default_factory=list)
    """`gate`: why it has its status."""
    changed: set[Frame] = field(default_factory=set)
    """`gate`: the lines of its life that the change touched."""
    program: str = ""
    """For a finding of the state machines."""

    @property
    def features(self) -> tuple[str, ...]:
        return features_of(self.finding.scenario)

    @property
    def headline(self) -> str:
        signature = printable(self.finding.violation.signature)
        features = ", ".join(self.features) or "no feature"
        return f"{self.invariant}{f' ({signature})' if signature else ''} with {features}"

    @property
    def serve(self) -> dict[str, str]:
        return serve_commands(self.finding.scenario.config)

    @property
    def history(self) -> list[Entry]:
        """The journal up to the violation, without the steps in which nothing happened."""
        entries = self.journal[: self.finding.violation.moment or None]
        return [entry for entry in entries if entry.lines or entry.written or entry is entries[-1]]

    @property
    def rows(self) -> list[tuple[str, str, str, str]]:
        """The step table: when, request, what and blocks."""
        two_nodes, rows = self.finding.scenario.config.prefill is not None, []
        for entry in self.history:
            side = {"main": "D ", "prefill": "P "}[entry.node] if two_nodes else ""
            for index, line in enumerate(entry.lines):
                when = side + entry.title if index == 0 else ""
                rows.append((when, printable(line.request), printable(line.what), line.blocks))
        if len(rows) > MAX_ROWS:
            gap = ("...", "", f"{len(rows) - MAX_ROWS} rows left out", "")
            rows = [*rows[: MAX_ROWS // 2], gap, *rows[-MAX_ROWS // 2 :]]
        return rows

    @property
    def life_rows(self) -> list[tuple[str, str, str]]:
        """When, what and where. Of a run of like events, such as a decode's writes, the last."""
        runs = groupby(self.life.events, lambda event: event.stack or event)
        events = [list(run)[-1] for _, run in runs][-MAX_LIFE:]
        return [(each.when, printable(each.what), self._where(each.stack)) for each in events]

    def _where(self, stack: Sequence[Frame]) -> str:
        """The statement, its callers that were changed, and the scheduler's line behind it all."""
        named = [frame for frame in stack if frame.function[0] != "<" or frame in self.changed]
        outer = [frame for frame in named if frame.file == named[-1].file]
        shown = [f for f in named if f in (named[0], outer[0]) or f in self.changed]
        places = (
            f"{Path(f.file).name}:{f.line} {f.function}{' (changed)' * (f in self.changed)}"
            for f in dict.fromkeys(shown)
        )
        return printable(" < ".join(places))

    def _life_json(self, event: LifeEvent) -> dict[str, Any]:
        stack = [frame._asdict() | {"changed": frame in self.changed} for frame in event.stack]
        return {"when": event.when, "what": event.what, "stack": stack}

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {
            "features": list(self.features),
            "events": len(self.finding.scenario.events),
            "serve": self.serve,
            "guilty": self.life.subject or None,
            "life": list(map(self._life_json, self.life.events[-MAX_LIFE:])),
            "evidence": self.evidence,
            **({"program": self.program} if self.program else {}),
        }


AnyItem = Item | KernelItem


def _trace_of(finding: Finding | KernelFinding, note: str = "") -> trace.AnyTrace:
    if isinstance(finding, KernelFinding):
        return trace.KernelTrace.of(finding.test, finding.case, finding.violation.invariant, note)
    return trace.Trace.of(finding.scenario, finding.violation.invariant, note)


def save(finding: Finding | KernelFinding, folder: Path) -> Path:
    """The name follows from the content, so runs that share a folder never clash."""
    violation = finding.violation
    text = trace.dumps(_trace_of(finding, violation.message))
    stem = "".join(c if c.isalnum() or c in ".-" else "-" for c in violation.invariant)
    path = folder / f"{stem}-{hashlib.sha256(text.encode()).hexdigest()[:8]}.json"
    try:
        write_whole(path, text)
    except CouldNotCheck as error:
        raise CouldNotCheck(f"{violation.invariant} is broken, but unsaved. {error}") from error
    return path


@dataclass
class Report:
    title: str
    items: list[AnyItem] = field(default_factory=list)
    problem: str | None = None
    """Why the run is not a pass, even if it found nothing."""
    coverage: Coverage | None = None
    seconds: float = 0.0
    was_interrupted: bool = False
    passed: list[Path] = field(default_factory=list)
    """`replay`: the traces that broke nothing."""
    written: Path | None = None
    """`export`: the test."""
    helper: Path | None = None
    reach: Reach | None = None
    """`gate`: how much of the change ran."""
    declared: list[str] = field(default_factory=list)
    """`gate`: the lines of `.pagedcheck.toml` that head adds or removes."""
    listed: dict[str, list[Checked]] = field(default_factory=dict)
    """Theorems or kernels, by their key in the JSON object."""
    failures: list[Checked] = field(default_factory=list)
    """Those of `listed` that differ with no finding to stand for them."""
    remarks: list[tuple[str, str]] = field(default_factory=list)
    """More notes, each a label and a text."""
    extra: dict[str, Any] = field(default_factory=dict)
    """More keys for the JSON object."""
    summary: str = ""
    """What it came to, in place of a verdict."""
    text: str = ""
    """`defects`: the report of a single one."""
    output: str = ""
    """For another program to read. All else then goes to stderr."""

    def add_problem(self, problem: str | None) -> None:
        self.problem = " ".join(filter(None, (self.problem, problem))) or None

    @contextmanager
    def until_interrupted(self) -> Iterator[None]:
        """Ctrl-C or SIGTERM ends the block, and what the report has by then stands."""
        try:
            yield
        except KeyboardInterrupt:
            self.was_interrupted = True
            self.add_problem("The run was interrupted.")

    def unless_interrupted(self, work: Callable[..., T], *arguments: Any) -> T | None:
        """After an interrupt nothing is begun: it would wait behind the workers' queue."""
        with self.until_interrupted():
            if not self.was_interrupted:
                return work(*arguments)
        return None

    def ran_since(self, start: float) -> None:
        """For a command that is no search. `start` is a reading of the monotonic clock."""
        self.seconds = time.monotonic() - start
        self.extra["seconds"] = round(self.seconds, 2)

    @property
    def checked(self) -> list[Checked]:
        return [entry for entries in self.listed.values() for entry in entries]

    @property
    def new(self) -> list[AnyItem]:
        return [item for item in self.items if item.finding.status == "new"]

    @property
    def others(self) -> list[AnyItem]:
        others = [item for item in self.items if item.finding.status != "new"]
        return sorted(others, key=lambda item: item.finding.status)

    @property
    def verdict(self) -> Verdict:
        if self.new or self.failures or any(entry.result == "refuted" for entry in self.checked):
            return "violated"
        return "could-not-check" if self.problem else "holds"

    @property
    def word(self) -> str:
        if self.verdict == "holds" and self.summary:
            return self.summary
        if (
            self.verdict == "holds"
            and self.reach
            and not (self.reach.percent and self.reach.is_loaded)
        ):
            return "nothing new"  # Of code that never ran, nothing can be said to hold.
        return self.verdict.replace("-", " ")

    @property
    def conclusion(self) -> str:
        statuses: list[str] = [entry.result for entry in self.checked]
        statuses += [item.finding.status for item in self.new + self.others]
        counts = ", ".join(f"{statuses.count(s)} {s}" for s in dict.fromkeys(statuses))
        text = f"{self.title}: {self.word}" + f" ({counts})" * bool(counts)
        return printable(f"{text}. {self.reach.words}" if self.reach else text)

    @property
    def advice(self) -> list[str]:
        """What the author and the reviewer of a change must not miss."""
        lines = [f"This change edits {FILE}:", *self.declared] if self.declared else []
        if self.reach is not None and self.new:
            lines.append(f"If that is meant, add this to {FILE} in head's root, with your reason:")
            lines += [item.accepting_line for item in self.new]
        return list(map(printable, lines))

    @property
    def notes(self) -> list[tuple[str, str]]:
        """What was explored and what was not."""
        notes = [] if self.reach is None else change_notes(self.reach)
        if self.coverage is not None and (self.reach is None or self.coverage.total.episodes):
            notes += search_notes(self.coverage, self.seconds)
        return [(label, printable(text)) for label, text in notes + self.remarks]

    def as_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "verdict": self.verdict,
            "findings": [item.as_json() for item in self.new + self.others],
            "problem": self.problem,
        }
        if self.passed:
            fields["passed"] = list(map(str, self.passed))
        if self.written is not None:
            fields |= {"test": str(self.written), "helper": str(self.helper)}
        if (coverage := self.coverage) is not None:
            fields |= {
                "episodes": coverage.total.episodes,
                "steps": coverage.total.steps,
                "seconds": round(self.seconds, 2),
                "checked": coverage.checked,
                "not_checked": coverage.not_checked,
                "not_run": dict(coverage.total.refusals),
                "unmet_pairs": coverage.unmet_pairs,
                "refused_pairs": coverage.refused_pairs,
                "situations": dict(coverage.total.situations.get("", {})),
            }
        if (reach := self.reach) is not None:
            fields |= {
                "headline": self.conclusion,
                "changed_files": reach.files,
                "changed_lines": reach.num_lines,
                "changed_branches": reach.num_branches,
                "reached_branches": reach.num_reached,
                "unreached_lines": reach.unreached_lines,
                "declared": self.declared,
                "accept": [item.accepting_line for item in self.new],
            }
        for key, entries in self.listed.items():
            fields[key] = [
                {"name": entry.name, "result": entry.result, "detail": entry.detail, **entry.fields}
                for entry in entries
            ]
        return fields | self.extra
