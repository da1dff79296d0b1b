"""The public names, and what an invariant sees."""

import inspect
import json

import pytest

import pagedcheck

CLASSES = {"scheduler_cls": None, "connector": None, "translator": None, "invariants": ()}
SEARCH = {"known": None, "features": None, "seed": 0, "episodes": 1000, "campaigns": 2}


@pytest.mark.parametrize(
    ("name", "positional", "defaults"),
    [
        ("search_tests", ["vllm"], SEARCH | {"examples": 100}),
        ("trace_tests", ["folder", "vllm"], {"known": False}),
    ],
)
def test_a_helper_keeps_its_arguments(name, positional, defaults):
    signature = inspect.signature(getattr(pagedcheck, name))
    defaults = {"vllm": "installed"} | defaults | CLASSES
    assert {key: signature.parameters[key].default for key in defaults} == defaults
    given = {key: key for key in positional}
    assert signature.bind(*positional).arguments == given
    assert signature.bind(**defaults | given).arguments == defaults | given


def test_loads_and_stores_keep_their_fields():
    pairs = [("key", 1)]

    def fields(transfer, *names):
        return [getattr(transfer, name) for name in ("request", "pairs", *names)]

    load, store = pagedcheck.Load, pagedcheck.Store
    assert fields(load("a", pairs), "sync", "job") == ["a", pairs, False, None]
    assert fields(load("a", pairs, True, 7), "sync", "job") == ["a", pairs, True, 7]
    named = load(request="a", pairs=pairs, sync=True, job=7)
    assert fields(named, "sync", "job") == ["a", pairs, True, 7]
    assert fields(store("a", pairs), "job") == ["a", pairs, None]
    assert fields(store("a", pairs, 7), "job") == ["a", pairs, 7]
    assert fields(store(request="a", pairs=pairs, job=7), "job") == ["a", pairs, 7]


def test_all_names_the_public_interface():
    assert set(pagedcheck.__all__) >= {"search_tests", "trace_tests", "Invariant", "Load", "Store"}


def test_an_invariant_sees_steps_and_outputs(cli, data):
    """The two requests don't fit together, and any scheduler must give them these tokens."""
    node = {"num_blocks": 5, "token_budget": 8, "max_requests": 2}
    config = {"max_model_len": 8, "groups": [{"kind": "full", "block_size": 2}], "main": node}
    events = [
        {"event": "arrive", "request": "a", "prompt": [1, 2, 3], "max_tokens": 4},
        {"event": "arrive", "request": "b", "prompt": [4, 5, 6], "max_tokens": 4, "samples": [7]},
    ]
    trace = {"format": 1, "kind": "scenario", "config": config, "events": events}
    (data / "two.json").write_text(json.dumps(trace))
    ran = cli("replay", "two.json", "--invariant", "rules.Recorder")
    assert ran.status == 0, ran.err

    seen = json.loads((data / "seen.jsonl").read_text())
    assert (seen["config"], seen["node"]) == (config, node)
    assert seen["outputs"] == {"a": [[13, 14, 15, 16], "done"], "b": [[7, 14, 15, 16], "done"]}
    first, second, *_ = (w for step in seen["steps"] for w in step["work"] if w["request"] == "a")
    assert [len(table) for table in first.pop("blocks")] == [2]
    assert first == {
        "request": "a",
        "start": 0,
        "num_tokens": 3,
        "num_drafts": 0,
        "tokens": [1, 2, 3],
    }
    assert (second["start"], second["num_tokens"], second["tokens"]) == (3, 1, None)
    assert not any(second["blocks"] or ())
    for key in ("preempted", "finished"):
        named = {name for step in seen["steps"] for name in step[key]}
        assert named and named <= {"a", "b"}, key
