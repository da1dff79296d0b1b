"""Kernels as native code. Each is a kernel of our own, but for the comparison with Triton's
interpreter, which runs vLLM's.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("native")


def start(program, *arguments, **variables):
    """In a process of its own, since it imports torch and takes over Triton's launches."""
    line = [sys.executable, str(Path(__file__).with_name(program)), *arguments]
    return subprocess.Popen(line, stdout=subprocess.PIPE, env={**os.environ, **variables})


def result_of(process):
    out, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(out.splitlines()[-1])


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    """They start at once, on one empty cache."""
    cache = tmp_path_factory.mktemp("cache")
    runs = [start("small_kernels.py", PAGEDCHECK_CACHE=str(cache)) for _ in range(2)]
    return [result_of(run) for run in runs], cache


@pytest.fixture
def ran(two_runs):
    return two_runs[0][0]


def test_two_runs_fill_one_cache_at_once(two_runs):
    (first, second), cache = two_runs
    assert first == second
    assert len(list(cache.glob("native/*/*/kernel.so"))) == 3


def test_integers_have_the_widths_and_the_rounding_of_a_gpu(ran):
    assert ran["integers"] == {
        "32-bit product": -(2**31),
        "64-bit product": 2**31,
        "quotient": -2,
        "remainder": -1,
    }


def test_a_stray_access_names_its_argument_and_line_and_touches_nothing(ran):
    assert ran["masked"] == [1, 1, 1, 0]
    assert ran["stray"].startswith("fill stores at index 3 of target, which has 3 elements")
    source = Path(__file__).with_name("small_kernels.py").read_text().splitlines()
    assert "tl.store(target" in source[int(ran["stray"].rpartition("line ")[2][:-1]) - 1]
    assert ran["beside the stray"] == 0


def test_a_loop_that_does_not_end_is_stopped(ran):
    assert "does not end" in ran["endless"]


def test_an_operation_that_it_lacks_is_interpreted_and_told(ran):
    assert ran["roots"] == [1, 2, 3, 4]
    assert ran["interpreted"] == {"roots": "the operation math.new"}


@pytest.mark.nightly
def test_each_launch_of_the_suite_gives_what_the_interpreter_gives():
    compared = result_of(start("both_ways.py", "0.36.0"))
    assert compared["differ"] == []
    assert len(compared["kernels"]) >= 30 and compared["changed"] >= 80
