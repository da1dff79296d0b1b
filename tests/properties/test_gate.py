"""The gate as a user meets it: a git checkout of vLLM with an edit that is not committed."""

import importlib.util
import shutil
import subprocess
import sys
from concurrent.futures import Future

import pytest
from released import json_keys

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.properties.gate.changes import as_ranges, changed_lines
from pagedcheck.properties.gate.comparison import Comparison
from pagedcheck.properties.gate.line_watch import LineWatch
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.target import Target
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.spec.errors import ASSERTS, Unsupported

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
    assert "New: `progress.finishes" in (tmp_path / "out" / "report.md").read_text()
    assert git(checkout, "status", "--porcelain", "--ignored") == f" M {SCHEDULER}\n"

    test = tmp_path / cli("export", new["trace"], "--json").json["test"]
    assert not exported_test_passes(test, plain_environment(checkout))

    edit(checkout, faulty, sound)
    ran = cli(*GATE, *SEARCH, "--out", tmp_path / "again", cwd=checkout)
    assert ran.status == 0, ran.out
    assert {f["status"] for f in ran.json["findings"]} == {"existing"}


def test_an_api_that_the_adapter_cannot_follow_is_named(cli, checkout):
    for file in (checkout / "vllm").rglob("*.py"):
        file.write_bytes(file.read_bytes().replace(b"update_from_output", b"absorb"))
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


def test_a_start_up_that_only_head_fails_is_no_pass():
    class Picky(ReferenceBackend):
        def build(self, layout, connector):
            if layout.config.drafter == "eagle":
                raise Unsupported(self.reason)
            return super().build(layout, connector)

    class InProcess:
        jobs = 1

        def __init__(self, backend):
            self.runner = Runner(Target())
            self.runner.backend = backend

        def submit(self, method, *arguments):
            (future := Future()).set_result(method(self.runner, *arguments))
            return future

    def compare(reason):
        Picky.reason = reason
        pools = InProcess(ReferenceBackend()), InProcess(Picky())
        seen = Comparison(*pools, Search(80, features=("spec",)), (), print)
        seen.run(lambda: False)
        return seen.newly_refused, seen.shortfall

    assert compare("on purpose") == (["on purpose"], None)
    assert "does not start" in compare(f"{ASSERTS}: k > 0")[1]


def test_watched_lines_are_seen_behind_decorators_and_in_late_imports(tmp_path, monkeypatch):
    source = (
        "import functools\n"
        "class A:\n"
        "    @staticmethod\n"
        "    @functools.cache\n"
        "    def f(x):\n"
        "        if x:\n"
        "            return 1\n"
        "        return 2\n"
    )
    (path := tmp_path / "late.py").write_text(source)
    watch = LineWatch()
    watch.watch({(str(path), number) for number in (7, 8)})
    spec = importlib.util.spec_from_file_location("vllm.late", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, spec.name, module)
    assert watch.catch_up()
    assert (module.A.f(0), watch.take(), watch.take()) == (2, {(str(path), 8)}, set())
