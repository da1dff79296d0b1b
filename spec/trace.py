"""Trace files. A trace is data: reading one imports and runs nothing."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from pagedcheck.spec.config import Config, Data, plain
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.kernel_cases import AnyCase
from pagedcheck.spec.legality import first_problem_and_place
from pagedcheck.spec.mistakes import explain
from pagedcheck.spec.scenario import Event, Scenario

FORMAT = 1
MAX_BYTES = 8 << 20
MAX_NESTING = 16


class _Header(Data, frozen=True, kw_only=True):
    format: int
    kind: Literal["scenario", "kernel"]
    invariant: str | None = None
    """What it was saved for breaking."""
    note: str = ""
    fails_on: tuple[str, ...] = ()
    passes_on: tuple[str, ...] = ()
    """Releases that it was replayed on. No verdict depends on which they are."""

    @property
    def is_listed(self) -> bool:
        """Whether it records a defect of some release, as against a finding that is accepted."""
        return bool(self.fails_on or self.passes_on)


class Trace(_Header, frozen=True, kw_only=True):
    config: Config
    events: tuple[Event, ...]

    @classmethod
    def of(cls, scenario: Scenario, invariant: str | None = None, note: str = "") -> "Trace":
        parts = msgspec.structs.asdict(scenario)
        return cls(format=FORMAT, kind="scenario", invariant=invariant, note=note, **parts)

    @property
    def scenario(self) -> Scenario:
        return Scenario(self.config, self.events)


class KernelTrace(_Header, frozen=True, kw_only=True):
    test: Annotated[str, msgspec.Meta(max_length=60)]
    """The name of a kernel test. It is looked up in a fixed table, and only by `replay`."""
    case: AnyCase

    @classmethod
    def of(
        cls, test: str, case: AnyCase, invariant: str | None = None, note: str = ""
    ) -> "KernelTrace":
        return cls(
            format=FORMAT, kind="kernel", invariant=invariant, note=note, test=test, case=case
        )


AnyTrace = Trace | KernelTrace


def dumps(trace: AnyTrace) -> str:
    """Indented JSON with one line for each event, group and node, so that it edits well."""
    fields = []
    for key, value in plain(trace).items():
        text = json.dumps(value)
        if key in ("config", "case"):
            text = _block("{}", [f'"{name}": {json.dumps(part)}' for name, part in value.items()])
        elif key == "events" and value:
            text = _block("[]", [json.dumps(event) for event in value])
        fields.append(f'  "{key}": {text}')
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _block(brackets: str, lines: list[str]) -> str:
    return brackets[0] + "\n" + ",\n".join(f"    {line}" for line in lines) + "\n  " + brackets[1]


def trace_paths(path: Path) -> list[Path]:
    """The file itself, or every trace under a folder."""
    if not path.is_dir():
        return [path]
    found: list[Path] = []
    seen: set[str] = set()
    for folder, folders, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # A link may lead back up.
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        found += (Path(folder, name) for name in names if name.lower().endswith(".json"))
    return sorted(found)


def load(path: Path) -> AnyTrace:
    try:
        with path.open("rb") as file:
            return loads(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise UsageError(f"Could not read {path}: {error.strerror}.") from error
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def loads(data: bytes) -> AnyTrace:
    return from_plain(_parse(data))


def from_plain(document: Any) -> AnyTrace:
    if not isinstance(document, dict) or "format" not in document:
        raise UsageError('Not a trace: expected a JSON object with a "format" key.')
    version = document["format"]
    if isinstance(version, int) and version > FORMAT:
        raise UsageError(
            f"The trace has format {version}, and this pagedcheck reads up to {FORMAT}. Upgrade it."
        )
    if version != FORMAT:
        raise UsageError(f'"format" must be the number {FORMAT}, not {json.dumps(version)[:40]}.')
    kind: type[AnyTrace] = KernelTrace if document.get("kind") == "kernel" else Trace
    try:
        trace = msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise UsageError(explain(error, document, kind)) from error
    if isinstance(trace, KernelTrace):
        if problem := trace.case.problem:
            raise UsageError(f"Illegal kernel case: {problem}.")
    elif found := first_problem_and_place(trace.scenario):
        problem, place = found
        raise UsageError(f"In {place}: {problem}.")
    return trace


def _parse(data: bytes) -> Any:
    if len(data) > MAX_BYTES:
        raise UsageError(f"A trace may have at most {MAX_BYTES >> 20} MB.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise UsageError(f"Not UTF-8 or UTF-16 text (at byte {error.start}).") from error
    # Pasted from a pull request, it may still have its code fence.
    text = re.sub(r"\A\s*`{3,}\w*", "", text.rstrip().rstrip("`"))
    if not text.strip():
        raise UsageError("The file is empty.")
    depth = 0
    for token in re.finditer(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{}]', text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth > MAX_NESTING:
            raise UsageError(f"A trace may nest at most {MAX_NESTING} levels deep.")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise UsageError(f"Not valid JSON: {error}.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise UsageError(f"The key {key[:60]!r} appears twice in one object.")
        # JSON can spell half a surrogate pair, which no report could print.
        texts = [key, *(value if isinstance(value, list) else [value])]
        if any(isinstance(text, str) and re.search("[\ud800-\udfff]", text) for text in texts):
            raise UsageError(f"The key {key[:60]!a} or its value is not valid Unicode.")
        fields[key] = value
    return fields
