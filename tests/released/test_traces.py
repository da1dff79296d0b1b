"""Traces that version 0.1.0 wrote, and its example plugins.

Between them the traces use every key, named value and event of format 1. Those under `broken/`
break the invariant that they name. Those under `holding/` break none, and `outputs.json` has what
their requests emitted, but for the aborted ones. Neither engine used here can play `unplayed/`.
"""

import json
import subprocess
import sys
from xml.etree import ElementTree

from . import json_keys

SUITE = """
import pagedcheck
import rules

OWN = dict(
    scheduler_cls="my_plugins.ShortestFirst",
    connector="my_plugins.DictConnector",
    translator="my_plugins.DictTranslator",
    invariants=[rules.Recorder, "my_plugins.NoEmptyChunks"],
)
test_holding = pagedcheck.trace_tests("holding/vllm", **OWN)
test_broken = pagedcheck.trace_tests("broken/vllm", known=True, **OWN)
test_unknown = pagedcheck.trace_tests("one/broken", **OWN)
test_mended = pagedcheck.trace_tests("one/holding", known=True, **OWN)
test_search = pagedcheck.search_tests(
    features=["prefix-cache", "connector"], episodes=200, campaigns=1, examples=10, seed=3, **OWN
)
"""


def assert_played_as_written(data, engine):
    outputs = json.loads((data / "outputs.json").read_text())
    seen = list(map(json.loads, (data / "seen.jsonl").read_text().splitlines()))
    paths = sorted((data / "holding" / engine).iterdir())
    assert paths
    for path in paths:
        config, expected = json.loads(path.read_text())["config"], outputs[f"{engine}/{path.name}"]
        main = [each for each in seen if (each["config"], each["node"]) == (config, config["main"])]
        assert main, f"No invariant saw the configuration of {path.name}."
        assert expected in [{name: each["outputs"].get(name) for name in expected} for each in main]


def test_scenarios_keep_their_meaning_on_the_reference(cli, data):
    ran = cli("replay", "holding/reference", "--invariant", "rules.py:Recorder", "--json")
    assert ran.status == 0, ran.out
    assert_played_as_written(data, "reference")


def test_a_trace_that_cannot_be_played_still_opens(cli, data):
    assert cli("replay", "unplayed").status in (0, 3)


def test_scenarios_and_plugins_keep_their_meaning_on_vllm(data):
    """One test, for one import of vLLM."""
    for kind in ("broken", "holding"):
        (data / "one" / kind).mkdir(parents=True)
        trace = min((data / kind / "vllm").iterdir())
        (data / "one" / kind / "trace.json").write_bytes(trace.read_bytes())
    (data / "test_mine.py").write_text(SUITE)
    line = [sys.executable, "-m", "pytest", "--pagedcheck-vllm=0.35.0", "-n", "1", "test_mine.py"]
    line += ["--assert=plain", "--junitxml=report.xml"]
    done = subprocess.run(line, cwd=data, capture_output=True, text=True)

    outcomes = {
        case.get("name"): " ".join(child.get("type", child.tag) for child in case) or "passed"
        for case in ElementTree.parse(data / "report.xml").iter("testcase")
    }
    assert outcomes == {
        **{f"test_holding[{path.name}]": "passed" for path in data.glob("holding/vllm/*")},
        **{f"test_broken[{path.name}]": "pytest.xfail" for path in data.glob("broken/vllm/*")},
        "test_unknown[trace.json]": "failure",
        "test_mended[trace.json]": "failure",
        "test_search[seed-3]": "passed",
        "test_search[hypothesis]": "passed",
    }, done.stdout
    assert "XPASS(strict)" in done.stdout
    assert_played_as_written(data, "vllm")


def test_kernel_traces_keep_their_meaning(cli, data):
    ran = cli("replay", "holding/kernels", "broken/kernels", "--vllm", "0.25.0", "--json")
    assert (ran.status, ran.json["problem"]) == (1, None)
    for finding in ran.json["findings"]:
        assert finding.keys() >= json_keys.KERNEL_FINDING and finding["fault"] == "kernel"
    assert {data / finding["trace"]: finding["invariant"] for finding in ran.json["findings"]} == {
        path: json.loads(path.read_text())["invariant"] for path in data.glob("broken/kernels/*")
    }


def test_the_nightly_profile_takes_a_seed(tmp_path):
    options = ["--hypothesis-profile=nightly", "--hypothesis-seed=1234"]
    (tmp_path / "test_mine.py").write_text(
        "from hypothesis import settings\n"
        "def test_effort():\n"
        "    assert settings().max_examples == 2000\n"
    )
    line = [sys.executable, "-m", "pytest", "--assert=plain", *options]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert " ".join(options) in done.stdout
