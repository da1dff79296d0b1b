"""Full disks, killed processes and shared folders: a clear message or the right result."""

import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from scenarios import arrive, scenario

from pagedcheck.adapters.trees.loader import _CachingLoader
from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.cli.reports import outputs
from pagedcheck.cli.reports.report import Report
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.isolation import DEATH
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck
from pagedcheck.spec.files import write_whole
from pagedcheck.spec.trace import Trace, dumps

RULES = """
import os, signal
from pathlib import Path
import pagedcheck

class Killer(pagedcheck.Invariant):
    name = "mine.killer"

    def on_idle(self):
        Path("pid").write_text(str(os.getpid()))
        for shot in Path().glob("shot-*"):
            shot.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

class Noisy(pagedcheck.Invariant):
    name = "mine.noisy"

    def on_step(self, step):
        print("A line for the log.", flush=True)
        self.fail("Always.")
"""
EPISODE = scenario(arrive("a", 3))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "rules.py").write_text(RULES)
    (tmp_path / "trace.json").write_text(dumps(Trace.of(EPISODE)))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pool():
    with Pool(Target(plugins=Plugins(invariants=("rules.py:Killer",)))) as pool:
        # A worker that is stopped just after its fork would hold the server's socket open for ever.
        pool.submit(Runner.lacks).result()
        yield pool


def broken(pool, kills=0):
    """What a harmless episode breaks when the first processes that run it are killed."""
    for number in range(kills):
        Path(f"shot-{number}").touch()
    return [violation.invariant for violation in pool.submit(Runner.violations, EPISODE).result()]


def worker_of(pool):
    [worker] = psutil.Process(pool._process.pid).children()
    return worker


def test_a_kill_is_the_schedulers_fault_only_if_it_repeats(pool):
    for kills in (1, 2):  # The worker, and then also the process that the episode gets to itself.
        assert broken(pool, kills) == []
        assert broken(pool) == []
        assert Path("pid").read_text() == str(worker_of(pool).pid), "The worker stays isolated."
    assert broken(pool, kills=3) == [DEATH]
    assert broken(pool) == []
    assert Path("pid").read_text() != str(worker_of(pool).pid)


def test_an_idle_worker_is_replaced_even_as_it_gets_a_task(pool):
    server, worker = psutil.Process(pool._process.pid), worker_of(pool)
    server.suspend()
    future = pool.submit(Runner.violations, EPISODE)
    worker.kill()
    server.resume()
    assert future.result() == []


def test_a_killed_server_fails_every_task(pool):
    worker_of(pool).suspend()
    future = pool.submit(Runner.violations, EPISODE)
    os.kill(pool._process.pid, signal.SIGKILL)
    with pytest.raises(CouldNotCheck, match=r"ended unexpectedly.*killed"):
        future.result()
    with pytest.raises(CouldNotCheck, match="ended unexpectedly"):
        pool.submit(Runner.lacks)


def with_no_room(command, *arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    return subprocess.run([command, *arguments], capture_output=True, text=True, preexec_fn=limit)


def test_a_full_disk_leaves_no_half_trace_and_names_the_finding(command):
    mine = ("--invariant", "rules.py:Noisy")
    done = with_no_room(command, "shrink", "trace.json", *mine, "--out", "out")
    assert done.returncode == 3
    assert "mine.noisy is broken, but unsaved" in done.stderr and "too large" in done.stderr
    assert list(Path("out").iterdir()) == []


def test_a_full_disk_is_no_pass_and_leaves_no_earlier_one(command):
    outputs.write_reports(Report("an earlier pass"), Path("out"))
    done = with_no_room(command, "replay", "trace.json", "--json", "--out", "out")
    assert done.returncode == 3
    assert '"verdict": "could-not-check"' in done.stdout
    assert list(Path("out").iterdir()) == []


def test_a_report_that_cannot_be_printed_is_neither_a_pass_nor_a_violation(command):
    with open("/dev/full", "w") as full:
        done = subprocess.run([command, "replay", "trace.json"], stdout=full, stderr=full)
    assert done.returncode == 3


def test_a_file_is_on_the_disk_before_it_has_its_name(monkeypatch):
    path, synced = Path("new.json"), []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((os.fstat(fd).st_size, path.exists()))
    )
    write_whole(path, "whole")
    assert synced == [(5, False)]


def test_a_cache_that_cannot_be_written(cli, monkeypatch):
    monkeypatch.setenv("PAGEDCHECK_CACHE", "/proc/read-only")  # Root ignores permission bits.
    ran = cli("check")
    assert ran.status == 2
    assert "Could not write to /proc/read-only" in ran.err and "--out" in ran.err
    assert "Killer" in _CachingLoader("rules", "rules.py").get_code("rules").co_names


def test_runs_that_share_a_folder_leave_whole_reports_of_one_run():
    with ThreadPoolExecutor(4) as threads:
        for turn in range(10):
            out = Path(f"out-{turn}")
            out.mkdir()
            reports = [Report("a", problem=f"Problem {n}.") for n in range(4)]
            list(threads.map(outputs.write_reports, reports, [out] * 4))
            assert sorted(path.name for path in out.iterdir()) == ["junit.xml", "report.md"]
            junit = ElementTree.tostring(ElementTree.parse(out / "junit.xml").getroot()).decode()
            [last] = [report.problem for report in reports if report.problem in junit]
            assert last in (out / "report.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], ["rich", "msgspec"]),
        (["replay", "trace.json"], ["multiprocessing", "filelock"]),
    ],
)
def test_quick_commands_import_no_search(command, arguments, unwanted):
    line = [sys.executable, "-X", "importtime", command, *arguments]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    loaded = {entry.rpartition("|")[2].strip() for entry in done.stderr.splitlines()}
    assert "pagedcheck.cli.main" in loaded
    assert loaded.isdisjoint([*unwanted, "numpy", "z3", "pagedcheck.properties.runner"])
