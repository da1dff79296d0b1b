"""Ways in which a run could say "holds" without having checked what the user asked for."""

import json
import subprocess
from xml.etree import ElementTree

import pytest
from scenarios import arrive, scenario

import pagedcheck
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.trace import Trace, dumps

SHORT = "--features", "chunked-prefill", "--episodes", 40, "--jobs", 1


def save(path, invariant=None):
    path.parent.mkdir(exist_ok=True)
    path.write_text(dumps(Trace.of(scenario(arrive("a", 2)), invariant)))


def rule(folder, body):
    text = f"import pagedcheck\nclass Rule(pagedcheck.Invariant):\n name = 'mine.rule'\n {body}\n"
    (folder / "rule.py").write_text(text)
    return f"{folder}/rule.py:Rule"


def test_a_trace_holds_only_if_its_invariant_is_loaded(cli, tmp_path):
    save(tmp_path / "typo.json", "progress.finishs")
    save(tmp_path / "mine.json", "mine.rule")
    ran = cli("replay", "typo.json", "mine.json", "--json")
    assert ran.status == 3
    assert "Did you mean progress.finishes?" in ran.json["problem"]
    assert "'mine.rule', which is not loaded" in ran.json["problem"]
    holds = rule(tmp_path, "def on_step(self, step): pass")
    assert cli("replay", "mine.json", "--invariant", holds).status == 0


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("def on_steps(self, step): self.fail('')", "Did you mean on_step?"),
        ("def onStep(self, step): self.fail('')", "Did you mean on_step?"),
        ("def on_idle(self): pass\n def on_outputs(self, output): pass", "Did you mean on_output?"),
        ("def on_retire(self, step): self.fail('')", "on_retire, which is no hook"),
        ("def check(self, step): self.fail('')", "overrides no hook"),
    ],
)
def test_an_invariant_that_would_never_run_is_refused(cli, tmp_path, body, complaint):
    save(tmp_path / "one.json")
    ran = cli("replay", "one.json", "--invariant", rule(tmp_path, body), "--json")
    assert ran.status == 2 and complaint in ran.json["problem"]


def test_an_invariant_may_fail_with_any_value_and_from_a_helper(cli, tmp_path):
    failing = rule(tmp_path, "def on_idle(self): self.on_end()\n def on_end(self): self.fail(3)")
    for name in ("one.json", "two.json"):
        save(tmp_path / name)
    ran = cli("replay", "one.json", "two.json", "--invariant", failing, "--json", "--out", "out")
    assert (ran.status, [each["message"] for each in ran.json["findings"]]) == (1, ["3", "3"])
    names = [case.get("name") for case in ElementTree.parse(tmp_path / "out/junit.xml").getroot()]
    assert len(names) == len(set(names)) > 2


def test_backticks_in_a_trace_stay_inside_the_fences(cli, tmp_path):
    trace = dumps(Trace.of(scenario(arrive("a````b", 2))))
    (tmp_path / "pasted.json").write_text(f"`````json\n{trace}`````\n")
    failing = rule(tmp_path, "def on_idle(self): self.fail('````')")
    assert cli("replay", "pasted.json", "--invariant", failing, "--out", "out").status == 1
    report = (tmp_path / "out/report.md").read_text()
    assert "`````text\n````\n" in report and "`````json\n" in report


@pytest.mark.parametrize(
    "empty", [("--features", ""), ("--features", ","), ("--known", ""), ("--out=",), ("--vllm", "")]
)
def test_an_unset_variable_is_refused(cli, empty):
    ran = cli("check", "--episodes", 1, "--json", *empty)
    assert ran.status == 2 and "Is a variable not set?" in ran.json["problem"]


def test_repeated_features_add_up(cli):
    ran = cli("check", *SHORT, "--features", "async", "--json")
    assert set(ran.json["checked"]) == {"chunked-prefill", "async"}


def test_a_run_that_fails_on_its_arguments_leaves_no_earlier_pass(cli, tmp_path):
    (tmp_path / "report.md").write_text("holds")
    assert cli("check", "--episodes", "many", "--out", ".").status == 2
    assert not (tmp_path / "report.md").exists()


def test_merge_says_what_it_merged_and_refuses_another_tree(cli, tmp_path):
    assert cli("check", *SHORT, "--seed", 7, "--out", "old").status == 0
    merged = " ".join(cli("merge", "old").out.split())
    assert "reference, seed 7, shard 1/1, begun 20" in merged
    (tmp_path / "tree/vllm").mkdir(parents=True)
    (tmp_path / "tree/vllm/__init__.py").touch()
    ran = cli("merge", "old", "--vllm", "tree")
    assert ran.status == 2 and "checked other code than tree" in ran.err


@pytest.mark.parametrize("budget", [{"episodes": 0}, {"campaigns": 0, "examples": 0}])
def test_pytest_tests_need_a_budget(budget):
    with pytest.raises(UsageError, match="would check nothing"):
        pagedcheck.search_tests(**budget)


def test_the_hypothesis_test_must_reach_the_features_that_it_names(request):
    def run(examples):
        test = pagedcheck.search_tests(features=["prefix-cache"], campaigns=0, examples=examples)
        test(None, lambda *_: reference, request)

    with Pool(Target()) as reference:
        run(60)
        with pytest.raises(pytest.fail.Exception, match="could not check"):
            run(1)


def test_a_folder_of_traces_has_its_links_and_any_case_of_the_suffix(cli, tmp_path):
    folder = tmp_path / "traces"
    save(folder / "A.JSON")
    save(tmp_path / "elsewhere/b.json")
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    (folder / "loop").symlink_to(folder)
    assert cli("replay", "traces", "--json").json["passed"] == [
        "traces/A.JSON",
        "traces/linked/b.json",
    ]


def test_an_empty_folder_is_refused_beside_a_trace_too(cli, tmp_path):
    save(tmp_path / "one.json")
    (tmp_path / "none").mkdir()
    ran = cli("replay", "one.json", "none")
    assert ran.status == 2 and "no .json trace in none" in ran.err


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ({"fails_on": ["\ud800"]}, "not valid Unicode"),
        ({"events": [{"event": "tick", "times": "2"}]}, "events[0].times must be a whole number"),
    ],
)
def test_a_mistake_in_a_trace_is_refused(cli, tmp_path, mistake, complaint):
    trace = json.loads(dumps(Trace.of(scenario(arrive("a", 2)))))
    (tmp_path / "bad.json").write_text(json.dumps(trace | mistake))
    ran = cli("replay", "bad.json", "--json")
    assert ran.status == 2 and complaint in ran.json["problem"]


def test_a_failure_of_git_keeps_its_reason(cli, tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (tmp_path / ".git/config").write_text("[broken")
    ran = cli("gate", "--base", "main", "--head", "topic", "--json")
    assert ran.status == 3 and "bad config line" in ran.json["problem"]
