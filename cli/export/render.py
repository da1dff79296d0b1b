"""Writes a trace as a test. The trace's own text goes only into literals and escaped comments."""

import hashlib
import re
import textwrap
from itertools import groupby
from pathlib import Path

from pagedcheck.cli.export.bundle import helper_source
from pagedcheck.spec.config import Data, plain
from pagedcheck.spec.errors import CouldNotCheck, UsageError
from pagedcheck.spec.files import write_whole
from pagedcheck.spec.invariants import CATALOGUE
from pagedcheck.spec.scenario import WarmUp
from pagedcheck.spec.trace import Trace

WIDTH = 88
"""vLLM's."""
_LICENCE = "# SPDX-License-Identifier: Apache-2.0\n"
_NEEDS_A_COMPILER = (
    "    # It runs the model runner's kernels as native code: pip install ziglang.\n"
)
_TEST = """{licence}
if __package__:
    from . import {helper} as sim
else:
    import {helper} as sim


def test_{name}():
{claim}
{note}    config = {config}
    events = {events}
    sim.assert_holds("{invariant}", config, events)
"""


def write_test(test: Path, trace: Trace, invariant: str) -> Path:
    """Returns the helper. It is named after its content, so an earlier export keeps its own."""
    source = _LICENCE + helper_source()
    helper = test.with_name(f"scheduler_sim_{hashlib.sha256(source.encode()).hexdigest()[:8]}.py")
    files = {helper: source, test: render(trace, invariant, helper.stem)}
    for path, text in files.items():
        if path.is_file() and path.read_bytes() != text.encode():
            raise UsageError(f"{path} exists and differs. Move it away, or choose another --out.")
    for path, text in files.items():
        write_whole(path, text)
    return helper


def render(trace: Trace, invariant: str, helper: str) -> str:
    refusal = "No test can be exported"
    if invariant not in CATALOGUE:
        raise CouldNotCheck(f"{refusal}: {invariant[:80]!a} is not a built-in invariant.")
    warms_up = invariant == "content.warm-up" or any(isinstance(e, WarmUp) for e in trace.events)
    if warms_up and not trace.config.runner:
        raise CouldNotCheck(f"{refusal}: vLLM's warm-up is in its model runner, which is not run.")
    note = trace.note and "Before the fix: " + trace.note.encode("unicode_escape").decode()
    return _TEST.format(
        licence=_LICENCE,
        helper=helper,
        name=re.sub(r"\W", "_", invariant),
        claim=_fill(f'"""{CATALOGUE[invariant]}"""', "    "),
        note=(note and _fill(textwrap.shorten(note, 300), "    # ") + "\n")
        + _NEEDS_A_COMPILER * trace.config.runner
        + "    # The connector's threads need the package greenlet.\n"
        * trace.config.has_real_workers,
        config=_source(trace.config, "    ", len("config = ")),
        events=_source(trace.events, "    ", len("events = ")),
        invariant=invariant,
    )


def _fill(text: str, indent: str) -> str:
    return textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=indent)


def _source(value: object, indent: str, taken: int) -> str:
    """An expression, laid out as ruff would. `taken` columns of its line are not its own."""
    inner, comma = indent + "    ", ","
    if isinstance(value, Data):
        start, end = f"sim.{type(value).__name__}(", ")"
        keys = [key for key in plain(value) if key != "event"]
        items = [f"{key}={_source(getattr(value, key), inner, len(key) + 2)}" for key in keys]
    elif isinstance(value, tuple) and all(isinstance(item, int) for item in value):
        start, end, items = "[", "]", _runs(value)
    elif isinstance(value, tuple):
        start, end, items = "[", "]", [_source(item, inner, 1) for item in value]
    elif isinstance(value, str) and len(indent + ascii(value)) + taken > WIDTH:
        start, end, comma, size = "(", ")", "", 60 if ascii(value)[1:-1] == value else 6
        items = [ascii(value[i : i + size]) for i in range(0, len(value), size)]
    else:
        return re.sub(r"""^'([^"]*)'$""", r'"\1"', ascii(value))
    flat = f"{comma} ".join(items)
    if "\n" not in flat and len(indent + start + flat + end) + taken <= WIDTH:
        return start + flat + end
    if "\n" not in flat and len(inner + flat) <= WIDTH and start != "[":
        return f"{start}\n{inner}{flat}\n{indent}{end}"
    if isinstance(value, tuple) and isinstance(value[0], int):
        return f"[\n{_fill(flat, inner)}\n{indent}]"
    return start + "".join(f"\n{inner}{item}{comma}" for item in items) + f"\n{indent}{end}"


def _runs(numbers: tuple[int, ...]) -> list[str]:
    items = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        items += [f"*range({run[0]}, {run[-1] + 1})"] if len(run) > 4 else list(map(str, run))
    return items
