"""The command-line contract, on the reference."""

import pytest
from scenarios import arrive, scenario

from pagedcheck.spec.invariants import CATALOGUE, KERNEL_CATALOGUE
from pagedcheck.spec.scenario import Tick
from pagedcheck.spec.trace import Trace, dumps, load

RULE = """
import pagedcheck

class Small(pagedcheck.Invariant):
    name = "mine.small-steps"

    def on_step(self, step):
        if sum(work.num_tokens for work in step.work) > 3:
            self.fail("More than three tokens.")
"""
MINE = ("--invariant", "rules.py:Small")


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "rules.py").write_text(RULE)
    path = tmp_path / "trace.json"
    path.write_text(
        dumps(Trace.of(scenario(arrive("a", 2), Tick(), arrive("b", 20, max_tokens=4))))
    )
    return path


def test_a_pass_says_what_was_explored_and_what_was_not(cli):
    ran = cli("check", "--episodes", 300)
    assert ran.status == 0
    assert "300 episodes" in ran.out and "Not checked" in ran.out and "dynamic-drafts" in ran.out


def test_shrink_saves_a_smaller_trace_and_leaves_the_original(cli, trace, tmp_path):
    before = trace.read_bytes()
    ran = cli("shrink", trace, *MINE, "--json", "--out", "out")
    assert ran.status == 1
    [event] = load(tmp_path / ran.json["findings"][0]["trace"]).events
    assert len(event.prompt) == 4
    assert trace.read_bytes() == before


def test_export_writes_a_test_and_overwrites_nobodys_edits(cli, trace, tmp_path):
    assert cli("export", trace).status == 2
    trace.write_text(dumps(Trace.of(load(trace).scenario, "progress.finishes")))
    written = cli("export", trace, "--json").json
    test, helper = tmp_path / written["test"], tmp_path / written["helper"]
    assert "def test_" in test.read_text() and helper.stem in test.read_text()
    assert cli("export", trace).status == 0  # Another process makes the same bytes.
    test.write_text("edited")
    assert (cli("export", trace).status, test.read_text()) == (2, "edited")


def test_invariants_lists_the_catalogue(cli):
    assert [entry["name"] for entry in cli("invariants", "--json").json["invariants"]] == [
        *CATALOGUE,
        *KERNEL_CATALOGUE,
    ]
    assert "transfer.counts-match" in cli("invariants").out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["check", "--features", "pd,specs"], "Unknown feature 'specs'"),
        (["check", "--features", "kv-events"], "needs prefix-cache"),
        (["check", "--vllm", "."], "holds no vllm/ package"),
        (["check", "--vllm", "latest"], "is not a release"),
        (["check", "--known", "nowhere"], "does not exist"),
        (["check", "--episodes", "5", "--seconds", "5"], "not both"),
        (["check", "--out", "trace.json"], "Could not write"),
        (["check", "--scheduler-cls", "a.B"], "--vllm"),
        (["check", "--invariant", "rules.py:Missing"], "Missing"),
        (["replay", "rules.py"], "Not valid JSON"),
        (["replay", "missing.json"], "Could not read"),
        (["gate", "--base", "main", "--head", "."], "git revision"),
        (["gate", "--base", "", "--head", "."], "--base is empty"),
        (["gate", "--base", ".", "--head", ".", "--vllm", "0.36.0"], "--scheduler-cls"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, trace, arguments, complaint):
    ran = cli(*arguments)
    assert (ran.status, ran.out) == (2, "")
    assert complaint in ran.err.splitlines()[-1]
    assert "Traceback" not in ran.err


def test_a_feature_that_the_target_lacks_is_not_a_pass(cli):
    ran = cli("check", "--features", "ring", "--json")
    assert (ran.status, ran.json["verdict"]) == (3, "could-not-check")
    assert "ring" in ran.json["not_checked"]
