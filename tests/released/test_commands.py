"""Commands, options, names, exit statuses and JSON keys."""

import json
import os
import socket
import subprocess
import sys

import pytest

from . import json_keys

MINE = "--invariant rules.py:SmallSteps"
TRACE = "broken/reference/mine.small-steps.json"
SEARCH = "--features spec,pd --seed 1 --jobs 1 --known broken/vllm --fail-fast"
CLASSES = f"--scheduler-cls a.B --connector a.C --translator a.D {MINE}"
# Starting Python for each line would take most of the time.
RUN_EACH = """
import contextlib, io, json, sys
from importlib.metadata import entry_points

[command] = entry_points(group="console_scripts", name="pagedcheck")
for line in sys.argv[1:]:
    sys.argv, status = ["pagedcheck", *line.split(), "--json"], 0
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            status = command.load()()
        except SystemExit as exit:
            status = exit.code
    print(json.dumps([status, json.loads(out.getvalue() or "null")]))
"""


@pytest.fixture
def names(data):
    return json.loads((data / "names.json").read_text())


def run_each(lines, folder, **environment):
    """The status and the JSON of each command line."""
    program = [sys.executable, "-c", RUN_EACH, *lines]
    done = subprocess.run(
        program, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return dict(zip(lines, map(json.loads, done.stdout.splitlines()), strict=True))


def test_every_option_is_taken(data, names):
    """A tree that can't be loaded gives status 3 at once. An unknown option would give 2."""
    (data / "hollow" / "vllm").mkdir(parents=True)
    (data / "hollow" / "vllm" / "__init__.py").write_text("raise KeyError('Not much of a vLLM.')")
    scopes = " ".join(f"--scope {name}" for name in names["scopes"])
    kernels = f"kernels --vllm hollow --only {','.join(names['kernel tests'])}"
    with socket.socket() as no_cluster:
        no_cluster.bind(("127.0.0.1", 0))
        lines = [
            f"check --vllm hollow {SEARCH} {CLASSES} --episodes 400 --shard 1/2",
            f"check --seconds 1 --ray 127.0.0.1:{no_cluster.getsockname()[1]}",
            f"gate --base hollow --head hollow {SEARCH} {CLASSES} --episodes 40",
            "gate --base hollow --head hollow --seconds 1 --jobs 1",
            f"replay {TRACE} broken/vllm --vllm hollow {CLASSES} --device cpu",
            f"shrink {TRACE} --vllm hollow {CLASSES} --device cuda",
            f"export {TRACE} --vllm hollow",
            "prove --vllm hollow --assumptions --jobs 1",
            f"exhaust --vllm hollow {scopes} --requests 1 --max-states 9 --jobs 1",
            f"exhaust {TRACE} --vllm hollow --known broken/vllm --scheduler-cls a.B",
            f"{kernels} --profile quick --device cpu --seed 1 --jobs 1 --known broken/kernels",
            *(f"kernels --vllm hollow --only rejection --profile {p}" for p in ("default", "full")),
        ]
        results = run_each([f"{line} --out out" for line in lines], data)
    for line, (status, result) in results.items():
        assert status == 3, (line, result)
        assert result.keys() >= json_keys.REPORT
        assert result["verdict"] == "could-not-check"
        assert ("Ray" if "--ray" in line else "Not much of a vLLM.") in result["problem"], line


def test_every_twin_keeps_its_name(data, names):
    """With nowhere to save, a known name gets as far as that complaint, and nothing is proved."""
    lines = [f"prove --twin {name}" for name in ("no-such-twin", *names["twins"])]
    results = run_each(lines, data, PAGEDCHECK_CACHE=str(data / "names.json"))
    assert {status for status, _ in results.values()} == {2}
    unknown = [line for line, (_, result) in results.items() if "--out" not in result["problem"]]
    assert unknown == lines[:1]


def test_version_and_help(cli):
    assert cli("--version").out.startswith("pagedcheck ")
    commands = "check merge gate replay shrink export prove exhaust kernels invariants"
    assert set(cli("--help").out.split()) >= set(commands.split())


def test_invariants_keep_their_names(cli, names):
    ran = cli("invariants", "--json")
    assert ran.status == 0 and ran.json.keys() >= json_keys.INVARIANTS
    claims = {entry["name"]: entry["claim"] for entry in ran.json["invariants"]}
    assert [name for name in names["invariants"] if not claims.get(name)] == []


def test_features_keep_their_names_and_an_unexercised_one_is_status_3(cli, names):
    features = ",".join(names["features"])
    ran = cli("check", "--features", features, "--episodes", 1, "--jobs", 1, "--json")
    assert (ran.status, ran.json["verdict"]) == (3, "could-not-check")
    assert ran.json.keys() >= json_keys.SEARCH
    assert {*ran.json["checked"], *ran.json["not_checked"]} >= set(names["features"])


def test_bad_usage_and_bad_input_are_status_2(cli):
    assert cli("check", "--no-such-option").status == 2
    ran = cli("replay", "missing.json", "--json")
    assert (ran.status, ran.json["verdict"]) == (2, "could-not-check")


def test_check_is_status_1_for_a_new_finding_and_0_for_a_known_one(cli, data):
    search = f"check --features chunked-prefill --episodes 40 --jobs 1 {MINE} --json".split()
    ran = cli(*search, "--out", "out")
    assert (ran.status, ran.json["verdict"], ran.json["episodes"]) == (1, "violated", 40)
    assert ran.json.keys() >= json_keys.CHECK_OUT
    finding = ran.json["findings"][0]
    assert finding.keys() >= json_keys.FINDING
    assert (finding["invariant"], finding["status"]) == ("mine.small-steps", "new")
    assert (finding["features"], finding["events"]) == ([], 1)  # The least that there can be.
    trace = data / finding["trace"]
    saved = {trace.name, f"{trace.stem}.html", "report.md", "junit.xml", "episodes-seed0.logbook"}
    assert {path.name for path in (data / "out").iterdir()} >= saved

    ran = cli(*search, "--known", "broken/reference", "--out", "again")
    assert (ran.status, ran.json["verdict"], ran.json["problem"]) == (0, "holds", None)
    assert {finding["status"] for finding in ran.json["findings"]} == {"known"}


@pytest.mark.parametrize("name", ["replay", "shrink"])
def test_a_stored_finding_breaks_the_same_invariant(cli, data, name):
    ran = cli(name, TRACE, *MINE.split(), "--json", "--out", "out")
    assert ran.status == 1 and ran.json.keys() >= json_keys.REPORT
    [finding] = ran.json["findings"]
    assert finding.keys() >= json_keys.FINDING
    saved = json.loads((data / finding["trace"]).read_text())
    assert finding["invariant"] == saved["invariant"] == "mine.small-steps"


def test_a_trace_does_not_load_the_invariant_that_it_names(cli, data):
    assert cli("replay", TRACE).status == 3  # fbf548b said that it holds, which was wrong.


def test_export(cli, data):
    ran = cli("export", "broken/vllm/progress.finishes.json", "--json", "--out", "out")
    assert ran.status == 0 and ran.json.keys() >= json_keys.EXPORT
    assert "def test_" in (data / ran.json["test"]).read_text()


def test_exhaust(cli):
    ran = cli("exhaust", "--scope", "priority", "--requests", 1, "--jobs", 1, "--json")
    assert ran.status == 0 and ran.json.keys() >= json_keys.EXHAUST
    [scope] = ran.json["scopes"]
    assert scope.keys() >= json_keys.SCOPE
    assert (scope["name"], scope["result"]) == ("priority", "explored")
