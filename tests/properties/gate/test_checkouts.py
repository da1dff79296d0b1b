"""The gate as a user meets it: a git checkout of vLLM with an edit that is not committed."""

import shutil
import subprocess
import sys

import pytest
from released import json_keys

from pagedcheck.adapters.trees.declarations import FILE
from pagedcheck.adapters.trees.releases import find_tree

SCHEDULER = "vllm/v1/core/sched/scheduler.py"
GATE = ("gate", "--base", "main", "--head", ".", "--jobs", 1, "--json")
SEARCH = ("--features", "chunked-prefill,spec,connector", "--episodes", 240)


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    line = ["git", *identity, *arguments]
    return subprocess.run(line, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder):
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", ".")
    # A fixed date gives a fixed commit, so that the cache keeps one export and not one a run.
    with pytest.MonkeyPatch.context() as patch:
        for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
            patch.setenv(name, "2000-01-01T00:00:00Z")
        git(folder, "commit", "--quiet", "--no-gpg-sign", "--message=release")
    return folder


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm") / "checkout"
    shutil.copytree(find_tree("0.35.0").root, folder, ignore=shutil.ignore_patterns("__pycache__"))
    return commit(folder)


@pytest.fixture
def checkout(repository):
    yield repository
    git(repository, "reset", "--hard")
    git(repository, "clean", "-xdf")


def edit(checkout, old, new, file=SCHEDULER):
    path = checkout / file
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def exported_test_passes(test, env):
    line = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test.name]
    status = subprocess.run(line, cwd=test.parent, env=env, capture_output=True).returncode
    assert status in (0, 1)
    return status == 0


def test_report_export_fix_and_gate_again(cli, checkout, tmp_path, plain_environment, monkeypatch):
    # A harmless change of policy, which moves the old bugs to other traces...
    edit(checkout, "self.waiting.add_request(request)", "self.waiting.prepend_request(request)")
    # ...and a fault that breaks an invariant which the old bugs break too.
    sound = "step_skipped_waiting.appendleft(request_to_skip)"
    faulty = f"step_skipped_waiting or {sound}"
    edit(checkout, sound, faulty)

    # As on a user's machine, where Python would write bytecode beside what it imports.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    ran = cli(*GATE, *SEARCH, "--out", tmp_path / "out", cwd=checkout)
    assert ran.status == 1, ran.err
    assert ran.json.keys() >= json_keys.GATE
    [new] = [f for f in ran.json["findings"] if f["status"] == "new"]
    existing = {f["invariant"] for f in ran.json["findings"] if f["status"] == "existing"}
    assert new["invariant"] == "progress.finishes" and new["invariant"] in existing
    assert (ran.json["changed_lines"], ran.json["unreached_lines"]) == (2, {})
    assert "100% of the change ran" in ran.json["headline"]
    assert " in skip_request" in " ".join(new["evidence"])
    assert new["guilty"].startswith("request ")
    assert SCHEDULER in {frame["file"] for event in new["life"] for frame in event["stack"]}
    assert "New: `progress.finishes" in (tmp_path / "out" / "report.md").read_text()
    assert git(checkout, "status", "--porcelain", "--ignored") == f" M {SCHEDULER}\n"

    test = tmp_path / cli("export", new["trace"], "--json").json["test"]
    assert not exported_test_passes(test, plain_environment(checkout))

    edit(checkout, faulty, sound)
    ran = cli(*GATE, *SEARCH, "--out", tmp_path / "again", cwd=checkout)
    assert ran.status == 0, ran.out
    assert {f["status"] for f in ran.json["findings"]} == {"existing"}


@pytest.mark.nightly
def test_an_api_that_the_adapter_cannot_follow_is_named(cli, checkout):
    for file in (checkout / "vllm").rglob("*.py"):
        file.write_bytes(file.read_bytes().replace(b"update_from_output", b"absorb"))
    ran = cli("check", "--vllm", checkout, "--episodes", 20, "--jobs", 1, "--json")
    assert (ran.status, ran.json["findings"]) == (3, [])
    assert "update_from_output" in ran.json["problem"]


def test_a_change_that_is_never_loaded_is_not_said_to_hold(cli, checkout):
    with (checkout / "vllm/entrypoints/llm.py").open("a") as file:
        file.write("def unused():\n    return 1\n")
    ran = cli(*GATE, "--features", "spec", "--min-reached", 50, cwd=checkout)
    assert (ran.status, ran.json["episodes"]) == (3, 0)
    assert "touches nothing we load" in ran.json["headline"]
    assert list(ran.json["unreached_lines"]) == ["vllm/entrypoints/llm.py"]
    assert "--min-reached" in ran.json["problem"]


@pytest.mark.nightly
def test_a_file_that_only_two_features_together_load_is_searched(cli, checkout):
    with (checkout / "vllm/v1/attention/backends/mamba2_attn.py").open("a") as file:
        file.write("ADDED = 1\n")
    ran = cli(*GATE, "--episodes", 20, cwd=checkout)
    assert (ran.json["episodes"], ran.json["reached_branches"]) == (20, 1), ran.json["headline"]


def test_a_fault_behind_a_new_option_is_found_and_told_on_one_screen(cli, checkout):
    field = "    max_num_seqs: int ="
    edit(checkout, field, f"    eager: bool = False\n{field}", "vllm/config/scheduler.py")
    stop = "stopped = check_stop(request, self.max_model_len)"
    edit(checkout, stop, f"{stop} or self.scheduler_config.eager")
    ran = cli(*GATE[:-1], "--features", "chunked-prefill", "--fail-fast", cwd=checkout)
    assert ran.status == 1, ran.out
    assert "crash.no-exception" in ran.out and "scheduler_config.eager" in ran.out
    assert "in _update_request_with_output" in " ".join(ran.out.split())
    assert len(ran.out.splitlines()) <= 50


PLUGIN = """
from vllm.v1.core.sched.scheduler import Scheduler

class Mine(Scheduler):
    def add_request(self, request):
        request.max_tokens += 0
        super().add_request(request)
"""


def test_the_author_of_a_plugin_accepts_a_finding_with_the_suggested_line(cli, tmp_path):
    (folder := tmp_path / "plugin").mkdir()
    (folder / "mine.py").write_text(PLUGIN)
    edit(commit(folder), "+= 0", "+= 1", "mine.py")
    own = "--vllm 0.36.0 --scheduler-cls mine.Mine --features chunked-prefill --episodes 40"
    ran = cli(*GATE, *own.split(), cwd=folder)
    assert ran.status == 1, ran.out
    assert "mine.py:6 in add_request" in " ".join(ran.json["findings"][0]["evidence"])

    (folder / FILE).write_text("\n".join(lines := ran.json["accept"]))
    ran = cli(*GATE, *own.split(), cwd=folder)
    assert ran.status == 0, ran.out
    assert "known" in {finding["status"] for finding in ran.json["findings"]}
    assert ran.json["declared"] == [f"+ {line}" for line in lines]
