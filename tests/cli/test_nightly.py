"""`--hypothesis-profile=nightly`, where Hypothesis sees CI."""

import re
import shutil

SUITE = """
import pagedcheck
import pytest
from hypothesis import given, strategies as st
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.target import Target
from profiles import examples

@pytest.fixture
def _pagedcheck_pools():
    with Pool(Target()) as pool:
        yield lambda *_: pool

test_search = pagedcheck.search_tests(features=[], episodes=1, campaigns=1, examples=1, seed=7)

@pytest.fixture(autouse=True)
def searches(monkeypatch):
    call = Pool.call

    def spy(pool, function, arguments):
        if function.endswith(":Runner.search"):
            note("searches", f"campaign {arguments[0].seed} {arguments[1].stop}")
        elif function.endswith(":run_machine"):
            [task] = arguments
            note("searches", f"machine {task.seed.split()[0]} {task.examples} {task.database}")
        return call(pool, function, arguments)

    monkeypatch.setattr(Pool, "call", spy)

def note(name, line):
    with open(name, "a") as file:
        print(line, file=file)

@examples(2)
@given(st.integers())
def test_draws(n):
    note("drawn", n)

@examples(2)
@given(st.booleans())
def test_fails(flag):
    assert not flag
"""


def test_a_nightly_run_is_fresh_larger_kept_and_repeatable(pytester, monkeypatch, root):
    monkeypatch.setenv("CI", "true")
    for name in ("conftest.py", "faults.py", "profiles.py"):
        shutil.copy(root / "tests" / name, pytester.path)
    pytester.makepyfile(SUITE)

    def run(*options):
        # Rewriting the asserts of every plugin would take most of the time.
        printed = pytester.runpytest_subprocess("-q", "--assert=plain", *options).stdout.str()
        notes = {}
        for path in (pytester.path / "drawn", pytester.path / "searches"):
            notes[path.name] = path.read_text().splitlines() if path.exists() else []
            path.unlink(missing_ok=True)
        return re.search(r"to repeat, pass (.*=(\d+))", printed), notes

    repeat, first = run("--hypothesis-profile=nightly", "-n", "1")
    seed, kept = int(repeat[2]) + 7, pytester.path / ".hypothesis"
    assert len(first["drawn"]) == 40
    assert first["searches"][0] == f"campaign {seed} 20"
    machines = [line.split() for line in first["searches"] if line.startswith(f"machine {seed} ")]
    assert sum(int(words[2]) for words in machines) == 20
    assert all(words[3].startswith(str(kept)) for words in machines)
    assert any(path.is_file() for path in (kept / "examples").rglob("*"))

    assert run(*repeat[1].split(), "-k", "draws")[1]["drawn"] == first["drawn"]
    assert run("--hypothesis-profile=nightly", "-k", "draws")[1]["drawn"] != first["drawn"]
