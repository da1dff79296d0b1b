"""The CI examples are valid, and their own commands do what they say."""

import os
import re
import subprocess
import sys

import pytest
import yaml
from ci_services import Buildkite, GitHub, uploaded
from programs import program

SERVICES = {"github-actions": GitHub, "buildkite": Buildkite}
# Each stand-in logs how it was called. The real pagedcheck runs unless STATUS is set.
STAND_INS = {
    "bin/python": """
        if [ "$1" = --version ]; then echo Python 3.11.0; exit; fi
        [ "$1 $2" = "-m venv" ]
        venv="${!#}"
        if [ "$3" = --clear ]; then rm -rf "$venv"; fi
        mkdir -p "$venv/bin"
        cp "$STAND_INS/pip" "$venv/bin"
    """,
    "pip": """
        [ -z "$PIP_FAILS" ]
        if [[ "$2" = *"[vllm]" ]]; then
          echo "installed $(cat "${2%"[vllm]"}/version")" >> "$CALLS"
          cp "$STAND_INS/pagedcheck" "$(dirname "$0")"
        fi
    """,
    "pagedcheck": """
        echo "base $(git rev-parse "$3")" >> "$CALLS"
        if [ -z "$STATUS" ]; then exec "$REAL" "$@"; fi
        : "${PAGEDCHECK_CACHE:?}"
        for folder in results bytecode revisions; do
          mkdir -p "$PAGEDCHECK_CACHE/$folder"
          for file in $(ls "$PAGEDCHECK_CACHE/$folder/"); do echo "had $folder/$file"; done
          touch "$PAGEDCHECK_CACHE/$folder/$MARK"
        done >> "$CALLS"
        if [ "$6" = --out ] && [ "$STATUS" != 2 ]; then
          mkdir -p "$7"
          echo "Status $STATUS" > "$7/report.md"
        fi
        exit "$STATUS"
    """,
    "bin/buildkite-agent": 'cat > "$ANNOTATION"',
}


class Fork:
    """A fork of a hollow vLLM, with a pull request checked out, and a repository of pagedcheck."""

    def __init__(self, root, name, folder, command):
        self.checkout, self.source, self.log = folder / "vllm", folder / "source", folder / "calls"
        self.service = SERVICES[name](load(root, name), folder / "service")
        (folder / "bin").mkdir()
        for path, script in STAND_INS.items():
            log = 'echo "$(basename "$0") $*" >> "$CALLS"'
            (folder / path).write_text(f"#!/usr/bin/env bash\nset -e\n{log}\n{script}")
            (folder / path).chmod(0o755)
        (folder / "bin" / "python3").symlink_to("python")
        self.variables = {
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
            "HOME": str(folder),
            "STAND_INS": str(folder),
            "CALLS": str(self.log),
            "REAL": command,
            "PAGEDCHECK_URL": self.source.as_uri(),
        }
        self.commit(self.source, "version", "1")
        self.git(self.source, "tag", "v1")
        hollow = "raise KeyError('Not much of a vLLM.')\n"
        self.base = self.commit(self.checkout, "vllm/__init__.py", hollow)
        self.git(self.checkout, "remote", "add", "origin", ".")
        self.git(self.checkout, "switch", "--create", "pull")
        self.commit(self.checkout, "vllm/__init__.py", "x = 1\n" + hollow)
        self.commit(self.checkout, "README.md", "The last commit is not the whole change.")
        self.git(self.checkout, "switch", "main")
        self.main = self.commit(self.checkout, "LICENSE", "Main has moved on.")
        self.git(self.checkout, "switch", "--detach", "pull" if name == "buildkite" else "main")
        if name == "github-actions":
            self.git(self.checkout, "merge", "--no-edit", "pull")
            self.base = self.main

    def git(self, folder, *arguments):
        line = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        done = subprocess.run(line, cwd=folder, env=self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, folder, path, text):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
        if not (folder / ".git").exists():
            self.git(folder, "init", "--initial-branch=main")
        self.git(folder, "add", path)
        self.git(folder, "commit", "--message", path)
        return self.git(folder, "rev-parse", "HEAD")

    def run(self, status=0, mark="x", variables=(), **build):
        self.log.write_text("")
        own = {"STATUS": "" if status is None else str(status), "MARK": mark, **dict(variables)}
        return self.service.run(self.checkout, self.variables | own, **build)

    def calls(self, word):
        """What followed this word in the last run's log."""
        return re.findall(rf"^{word} (.*)", self.log.read_text(), re.MULTILINE)


def load(root, name):
    return yaml.safe_load((root / "examples" / f"{name}.yml").read_text())


@pytest.fixture(params=SERVICES)
def fork(request, root, tmp_path, command):
    return Fork(root, request.param, tmp_path, command)


def only(name):
    return pytest.mark.parametrize("fork", [name], indirect=True)


def assert_accepts(*line, text=None):
    done = subprocess.run(line, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_actionlint_accepts_the_workflow(root):
    shellcheck = f"-shellcheck={program('shellcheck')}"
    assert_accepts(program("actionlint"), shellcheck, root / "examples" / "github-actions.yml")


def test_buildkites_schema_accepts_the_pipeline(root):
    schema = "--builtin-schema", "vendor.buildkite"
    assert_accepts(
        sys.executable, "-m", "check_jsonschema", *schema, root / "examples/buildkite.yml"
    )


def test_shellcheck_accepts_the_pipelines_command(root):
    [step] = load(root, "buildkite")["steps"]
    assert_accepts(program("shellcheck"), "--shell=bash", "-", text=uploaded(step["command"], {}))


def test_the_workflow_reports_on_every_pull_request(root):
    events = load(root, "github-actions")[True]
    assert events["pull_request"] is None and "pull_request_target" not in events


def test_the_real_gate_runs_and_could_not_check_is_no_pass(fork):
    job = fork.run(status=None)
    assert job.status == 3
    assert "Not much of a vLLM." in job.report
    assert job.artifacts >= {"report.md", "junit.xml"}
    assert fork.calls("base") == [fork.base]
    torch, own = fork.calls("pip")
    assert re.fullmatch(r"install torch --index-url \S+/cpu", torch)
    assert re.fullmatch(r"install \S+\[vllm\]", own)


def test_the_job_ends_as_the_gate_does_and_shows_its_report(fork):
    for status, report in ((0, "Status 0"), (1, "Status 1"), (2, "pagedcheck wrote no report.")):
        job = fork.run(status)
        assert job.status == status and job.report.startswith(report)
        if isinstance(fork.service, Buildkite):
            style = "error" if status else "success"
            assert fork.calls("buildkite-agent") == [
                f"annotate --context pagedcheck --style {style}"
            ]


def test_the_environment_is_installed_once_for_each_commit_of_pagedcheck(fork):
    def installs(**variables):
        assert fork.run(variables=variables).status == 0
        return fork.calls("installed")

    assert fork.run(variables={"PIP_FAILS": "1"}).status == 1
    assert fork.calls("pagedcheck") == []
    assert [installs(), installs()] == [["1"], []]
    fork.commit(fork.source, "version", "2")
    assert [installs(PAGEDCHECK_REF="v1"), installs()] == [[], ["2"]]


def test_a_pull_request_keeps_its_results_and_no_other_sees_them(fork):
    fork.run(mark="first")
    fork.run()
    assert fork.calls("had") == ["results/first", "bytecode/first"]
    fork.run(pull=2)
    assert fork.calls("had") == [] and fork.calls("installed") == ["1"]


@only("github-actions")
def test_a_push_to_main_fills_the_caches_of_every_pull_request(fork):
    fork.run(status=1, mark="own")
    assert fork.run(mark="main", event="push").status == 0
    assert fork.calls("base") == [fork.git(fork.checkout, "rev-parse", "HEAD")]
    fork.run()
    assert set(fork.calls("had")) >= {"results/own", "results/main"}
    fork.run(pull=2)
    assert fork.calls("had") == ["results/main", "bytecode/main"] and fork.calls("pip") == []


@only("github-actions")
def test_the_real_gate_takes_the_line_for_a_push(fork):
    assert fork.run(status=None, event="push").status == 3
    assert fork.calls("pagedcheck") == ["gate --base HEAD --head HEAD"]


@only("github-actions")
def test_a_merge_queue_is_gated_against_its_own_base(fork):
    base = fork.git(fork.checkout, "rev-parse", "HEAD~2")
    assert fork.run(status=1, event="merge_group", base_sha=base).status == 1
    assert fork.calls("base") == [base]
