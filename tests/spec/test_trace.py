import json

import pytest
from scenarios import arrive, scenario

from pagedcheck.properties.generate.plan import Plan
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.features import FEATURES
from pagedcheck.spec.scenario import Tick
from pagedcheck.spec.trace import MAX_BYTES, Trace, dumps, from_plain, loads, trace_paths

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
        f"````json\n{TEXT}````\n".encode(),
    ],
    ids=[
        "bom",
        "utf-16",
        "utf-16 without a bom",
        "crlf",
        "reordered",
        "code fence",
        "a longer one",
    ],
)
def test_an_edited_or_pasted_trace_reads_the_same(data):
    assert loads(data) == TRACE


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (
            '"token_budget"',
            '"token_budgit"',
            'config.main .* "token_budgit". Did you mean "token_budget"',
        ),
        ('"format": 1', '"format": 2', "format 2.*Upgrade"),
        ('"format": 1', '"format": "1"', "must be the number 1"),
        ('"tick"', '"tock"', r'events\[1\].event must be one of .*"tick".*, not "tock"'),
        ('"scenario"', '"kernal"', 'kind must be one of "kernel", "scenario", not "kernal"'),
        ('"times": 2', '"times": 2, "times": 3', "'times' appears twice"),
        ('"times": 2', '"times": 1000000000', "add up to 100000 at most"),
        ('"times": 2', '"times": 0', r"In events\[1\]: times must be from 1 to 100000, not 0"),
        ('"times": 2', '"times": "2"', r'events\[1\].times must be a whole number, not "2"'),
        ('"times": 2', '"times": NaN', "must be a whole number, not NaN"),
        ('"times": 2', '"a - at `$.b": 2', "It takes event, times, node"),
        ('"event": "tick", ', "", r'events\[1\] needs the key "event": one of'),
        ('"num_blocks": 32, ', "", 'config.main needs the key "num_blocks": a whole number'),
        ('"num_blocks": 32', '"num_blocks": 0', "In config.main: num_blocks must be from 1"),
        ('"num_blocks": 32', '"num_blocks": 1000000000', "num_blocks must be from"),
        ('"block_size": 4', '"block_size": 0', r"In config.groups\[0\]: block_size must be from 1"),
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


def wrong_values(value):
    """Copies of a JSON value, each with something else in one place."""
    yield from (None, True, -1, 1.5, "x", [], [[]], {}, {"x": 1})
    if isinstance(value, dict):
        for key, part in value.items():
            yield {name: each for name, each in value.items() if name != key}
            yield from (value | {key: wrong} for wrong in wrong_values(part))
    elif isinstance(value, list) and value:
        yield from ([wrong, *value[1:]] for wrong in wrong_values(value[0]))


def test_any_wrong_value_anywhere_is_told_in_the_words_of_json(root):
    complaints = set()
    for path in trace_paths(root / "tests/released/data/holding")[::4]:
        for document in wrong_values(json.loads(path.read_text())):
            try:
                from_plain(document)
            except UsageError as error:
                complaints.add(str(error))
    assert len(complaints) > 500
    assert not [each for each in complaints if "`" in each or "$." in each]


def test_too_many_events_are_refused():
    with pytest.raises(UsageError, match="number of events"):
        loads(dumps(Trace.of(scenario(*[Tick()] * 10_001))).encode())
