"""Ctrl-C and SIGTERM keep what a command has found, and leave no process behind."""

import signal
import subprocess

import psutil
import pytest
from pools import InProcess
from scenarios import arrive, scenario

from pagedcheck.cli.commands import actions, diff, exhaust, gate, prove
from pagedcheck.proofs.symbolic.theorem import Proof, Theorem
from pagedcheck.properties.exhaustive.scopes import built_in
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.target import Target
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.trace import Trace

RULE = """
import pagedcheck

class Rule(pagedcheck.Invariant):
    name = "mine.rule"

    def on_idle(self):
        self.fail("Always.")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_search_and_its_processes(command, tmp_path, number):
    (tmp_path / "rule.py").write_text(RULE)
    line = [command, "check", "--seconds", "86400", "--jobs", "1", "--invariant", "rule.py:Rule"]
    with subprocess.Popen(
        [*line, "--features", "async", "--out", "out"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # A shell that runs the tests in the background would have the child ignore the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        next(line for line in process.stderr if line.startswith("Searching"))
        started = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        out, _ = process.communicate()
    assert process.returncode == 1 and "interrupted" in out
    assert list((tmp_path / "out").glob("mine.rule-*.json"))
    assert len(started) == 2 and not any(map(is_alive, started))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Always(Invariant):
    name = "mine.always"

    def on_idle(self):
        self.fail("Always.")


class Old(Invariant):
    name = "mine.old"

    def on_idle(self):
        if self.node.num_blocks % 2:
            self.fail("On both sides of a gate.")


class Interrupted(InProcess):
    """Ctrl-C comes while the command waits for one of its calls of `method`. A real pool is busy
    for long after that, so this one takes no more.
    """

    def __init__(self, method, call=1, root=None):
        super().__init__(Runner(Target(logs_decisions=True)), root)
        self.runner.observers.append(Always)
        self.point, self.is_busy, self.beside = (method, call), False, self

    def wait_until_loaded(self): ...

    def submit(self, method, *arguments):
        assert not self.is_busy, f"{method.__name__} would wait for the workers."
        future = super().submit(method, *arguments)
        if (method.__name__, self.calls[method.__name__]) == self.point:
            future.result = self.interrupt
        return future

    def interrupt(self):
        self.is_busy = self.beside.is_busy = True
        raise KeyboardInterrupt


def quiet(*_): ...


SEARCH = Search(40, features=("chunked-prefill",))
TRACE = Trace.of(scenario(arrive("a", 2)))


def kept(report):
    assert report.was_interrupted and "interrupted" in report.problem
    return [(item.invariant, item.path.is_file()) for item in report.items]


def test_check_keeps_a_finding_that_it_has_not_explained(tmp_path):
    assert kept(actions.check(Interrupted("play"), SEARCH, tmp_path, quiet)) == [
        (Always.name, True)
    ]


def test_replay_and_shrink_keep_what_has_failed(tmp_path):
    traces = {tmp_path / name: TRACE for name in "ab"}
    assert len(kept(actions.replay(Interrupted("play", 2), traces))) == 1
    assert len(kept(actions.shrink(Interrupted("shrink"), tmp_path / "a", TRACE, tmp_path))) == 1


def test_exhaust_keeps_a_finding_that_it_has_not_shrunk(tmp_path):
    scopes = built_in(1, ["priority"])
    report = exhaust.exhaust_all(Interrupted("shrink"), scopes, [], tmp_path, quiet)
    assert kept(report) == [(Always.name, True)]


def test_prove_keeps_the_theorems_that_it_has(tmp_path, monkeypatch):
    def first_only(_):
        yield Theorem("first", "It is so.", ()), Proof("refuted", "It is not.")
        raise KeyboardInterrupt

    monkeypatch.setattr(prove, "prove_on", first_only)
    report = prove.prove_all(Interrupted(""), tmp_path, quiet)
    assert kept(report) == [] and report.verdict == "violated"


def test_diff_keeps_its_counts(tmp_path):
    (pool := Interrupted("agreement_on", 2)).runner.observers.remove(Always)
    report = diff.diff(pool, SEARCH, [], tmp_path, quiet)
    assert kept(report) == [] and report.as_json()["episodes"] > 0


def test_the_gate_keeps_a_new_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(gate, "_cache_of", lambda _: None)
    for name in ("base", "head"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "plugin.py").write_text(f"NAME = {name!r}\n")
    base, head = (
        Interrupted("search", root=tmp_path / "base"),
        Interrupted("", 0, tmp_path / "head"),
    )
    base.runner.observers, head.runner.observers = [Old], [Old, Always]
    base.beside = head
    report = gate.gate(base, head, SEARCH, tmp_path, quiet)
    assert kept(report) == [(Always.name, True)]
