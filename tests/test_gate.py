"""The gate as a user meets it: a git checkout of vLLM with an edit that is not committed."""

import os
import shutil
import subprocess
import sys

import pytest

from pagedcheck.adapters.releases import find_tree
from pagedcheck.properties.changes import as_ranges, changed_lines

SCHEDULER = "vllm/v1/core/sched/scheduler.py"
GATE = ("gate", "--base", "main", "--head", ".", "--jobs", 1, "--json")
SEARCH = ("--features", "chunked-prefill,spec,connector", "--episodes", 240)


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    line = ["git", *identity, *arguments]
    return subprocess.run(line, cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    shutil.copytree(find_tree("0.35.0").root, folder, ignore=shutil.ignore_patterns("__pycache__"))
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", ".")
    # A fixed date gives a fixed commit, so that the cache keeps one export and not one a run.
    with pytest.MonkeyPatch.context() as patch:
        for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
            patch.setenv(name, "2000-01-01T00:00:00Z")
        git(folder, "commit", "--quiet", "--no-gpg-sign", "--message=release")
    return folder


def edit(checkout, old, new, file=SCHEDULER):
    path = checkout / file
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def exported_test_passes(checkout, test):
    env = {**os.environ, "PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}
    line = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test.name]
    status = subprocess.run(line, cwd=test.parent, env=env, capture_output=True).returncode
    assert status in (0, 1)
    return status == 0


def test_report_export_fix_and_gate_again(cli, checkout, tmp_path):
    # A harmless change of policy, which moves the old bugs to other traces...
    edit(checkout, "self.waiting.add_request(request)", "self.waiting.prepend_request(request)")
    # ...and a fault that breaks an invariant which the old bugs break too.
    sound = "step_skipped_waiting.appendleft(request_to_skip)"
    faulty = f"step_skipped_waiting or {sound}"
    edit(checkout, sound, faulty)

    ran = cli(*GATE, *SEARCH, "--out", tmp_path / "out", cwd=checkout)
    assert ran.status == 1, ran.err
    [new] = [f for f in ran.json["findings"] if f["status"] == "new"]
    existing = {f["invariant"] for f in ran.json["findings"] if f["status"] == "existing"}
    assert new["invariant"] == "progress.finishes" and new["invariant"] in existing
    assert (ran.json["changed_lines"], ran.json["unreached_lines"]) == (2, {})
    assert "New: `progress.finishes" in (tmp_path / "out" / "report.md").read_text()
    assert git(checkout, "status", "--porcelain", "--ignored") == f" M {SCHEDULER}\n"

    test = tmp_path / cli("export", new["trace"], "--json").json["test"]
    assert not exported_test_passes(checkout, test)

    edit(checkout, faulty, sound)
    ran = cli(*GATE, *SEARCH, "--out", tmp_path / "again", cwd=checkout)
    assert ran.status == 0, ran.out
    assert {f["status"] for f in ran.json["findings"]} == {"existing"}


def test_an_api_that_the_adapter_cannot_follow_is_named(cli, checkout):
    for file in (SCHEDULER, "vllm/v1/core/sched/interface.py"):
        edit(checkout, "def update_from_output(", "def absorb(", file)
    ran = cli("check", "--vllm", checkout, "--episodes", 20, "--jobs", 1, "--json")
    assert (ran.status, ran.json["findings"]) == (3, [])
    assert "update_from_output" in ran.json["problem"]


def test_changed_lines_are_those_that_a_call_can_run(tmp_path):
    old = "import a\n\ndef f():\n    one()\n    two()\n    three()\n\ndef g():\n    four()\n"
    new = "import b\n\ndef f():\n    one()\n    three()\n\ndef g():\n    # why\n    five()\n"
    for name, text in (("base", old), ("head", new)):
        (tmp_path / name / SCHEDULER).parent.mkdir(parents=True)
        (tmp_path / name / SCHEDULER).write_text(text)
    lines = changed_lines(tmp_path / "base", tmp_path / "head")
    assert as_ranges(lines, tmp_path / "head") == {SCHEDULER: ["4-5", "9"]}
