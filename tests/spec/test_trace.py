import json

import pytest
from scenarios import arrive, scenario

from pagedcheck.properties.generate.plan import Plan
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.features import FEATURES
from pagedcheck.spec.scenario import Tick
from pagedcheck.spec.trace import MAX_BYTES, Trace, dumps, loads

TRACE = Trace.of(scenario(arrive("é", 5), Tick(2)), "step.continues")
TEXT = dumps(TRACE)


def test_every_kind_of_scenario_survives_a_round_trip():
    for index in range(200):
        trace = Trace.of(Plan(0, FEATURES).episode(index))
        assert loads(dumps(trace).encode()) == trace


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n").encode(),
        json.dumps(json.loads(TEXT), sort_keys=True, ensure_ascii=False).encode(),
        f"```json\n{TEXT}```\n".encode(),
    ],
    ids=["bom", "utf-16", "utf-16 without a bom", "crlf", "reordered", "code fence"],
)
def test_an_edited_or_pasted_trace_reads_the_same(data):
    assert loads(data) == TRACE


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"token_budget"', '"token_budgit"', "`token_budgit`.*Did you mean `token_budget`"),
        ('"format": 1', '"format": 2', "format 2.*Upgrade"),
        ('"format": 1', '"format": "1"', "must be the number 1"),
        ('"tick"', '"tock"', "'tock'"),
        ('"scenario"', '"kernal"', "'kernal'"),
        ('"times": 2', '"times": 2, "times": 3', "'times' appears twice"),
        ('"times": 2', '"times": 1000000000', "times must be from 1 to"),
        ('"times": 2', '"times": NaN', "Expected `int`"),
        ('"num_blocks": 32', '"num_blocks": 0', "num_blocks must be from 1"),
        ('"num_blocks": 32', '"num_blocks": 1000000000', "num_blocks must be from"),
        ('"block_size": 4', '"block_size": 0', "block_size must be from 1"),
        ("\\u00e9", "\\ud800", "not valid Unicode"),
        ("[10, 11", "[" * 100_000, "nest at most"),
        ("\n}", "", "Not valid JSON.*line"),
    ],
)
def test_a_mistake_is_named(old, new, complaint):
    assert old in TEXT
    with pytest.raises(UsageError, match=complaint):
        loads(TEXT.replace(old, new).encode())


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "empty"),
        (b"[]", "Not a trace"),
        (b"{\xff}", "Not UTF-8"),
        (b" " * (MAX_BYTES + 1), "MB"),
    ],
    ids=["empty", "array", "binary", "huge"],
)
def test_something_else_is_refused(data, complaint):
    with pytest.raises(UsageError, match=complaint):
        loads(data)


def test_too_many_events_are_refused():
    with pytest.raises(UsageError, match="number of events"):
        loads(dumps(Trace.of(scenario(*[Tick()] * 10_001))).encode())
