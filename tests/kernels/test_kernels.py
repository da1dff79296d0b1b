"""Kernel tests on real releases. Each test starts its own servers, so there are few."""

import os
import runpy
import subprocess
import sys

import pytest
from gpu import needs_gpu
from msgspec.structs import replace
from released import json_keys

from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.cli.commands import actions, gate, kernel_actions
from pagedcheck.cli.commands.replays import read_traces
from pagedcheck.cli.reports.report import Report
from pagedcheck.execution.pool import Pool
from pagedcheck.kernels.families import TESTS
from pagedcheck.kernels.recording import SITUATIONS
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.kernels import EFFORT, run_kernel_tests
from pagedcheck.properties.search.known import read_known_kernels
from pagedcheck.properties.target import Target
from pagedcheck.spec.trace import load

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def kernels_of(tree):
    return Pool(Target(tree, kernels=True))


def quiet(*_):
    pass


@pytest.fixture(scope="module")
def faults(root):
    return runpy.run_path(root / "benchmarks" / "kernel_edits.py")["FAULTS"]


@pytest.fixture
def edited(root, tmp_path):
    edited_copy = runpy.run_path(root / "benchmarks" / "edits.py")["edited_copy"]

    def make(name, edits):
        return Tree(name, edited_copy(find_tree("0.35.0").root, edits, tmp_path / name))

    return make


@pytest.mark.parametrize("device", DEVICES)
def test_the_quick_profile_holds_on_0_35(cli, faults, root, device):
    line = f"kernels --vllm 0.35.0 --profile quick --jobs 1 --json --device {device}"
    ran = cli(*line.split(), "--known", root / "counterexamples")
    result = ran.json
    assert (ran.status, result["verdict"]) == (0, "holds")
    assert {finding["test"] for finding in result["findings"]} <= {"far-xpu-sparse-mla"}
    assert ("native code" in result["ran_on"]) == (device == "cpu")
    assert not result["interpreted"]

    kernels = result["kernels"]
    assert result.keys() >= json_keys.KERNELS and kernels[0].keys() >= json_keys.KERNEL
    assert len(kernels) >= 30
    assert all(kernel["result"] == "agrees" and kernel["cases"] >= 3 for kernel in kernels)
    checks = {check["name"] for check in result["checks"] if check["name"][:4] != "far-"}
    assert checks == {"padded-input-ids", "distribution", "end-to-end"}
    assert set(result["situations"]) == set(SITUATIONS)
    skipped = result["kernels_not_checked"]
    assert all(entry["absent"] and entry["name"].startswith(("v1-", "far-")) for entry in skipped)
    planted = {fault.kernel for fault in faults.values()}
    assert {kernel["name"] for kernel in kernels} | checks <= planted


@pytest.mark.nightly
def test_a_placeholder_is_accepted_and_indexed_with_in_0_24_and_not_in_0_25(root, tmp_path):
    samplers = [TESTS["rejection"], TESTS["v1-rejection"]]
    known = read_known_kernels(root / "counterexamples")
    with kernels_of(find_tree("0.24.0")) as old, kernels_of(find_tree("0.25.0")) as new:
        report = kernel_actions.compare(old, samplers, 0.4, 0, {}, tmp_path, quiet)
        assert report.verdict == "violated"
        assert {item.headline for item in report.items} == {
            "kernel.drops-placeholders (rejection: accepted placeholder)",
            "kernel.drops-placeholders (v1-rejection: accepted placeholder)",
            "kernel.in-bounds (rejection: load before a tensor)",
            "kernel.in-bounds (v1-rejection: load before a tensor)",
        }
        for item in report.items:
            assert sum(len(proposal.tokens) for proposal in item.finding.case.proposals) <= 4
            assert item.as_json()["fault"] == "kernel"
        [load] = [item for item in report.items if "rejection_random_sample" in item.message]
        assert "loads at index -1 of" in load.message
        assert (
            "_probs_ptr" in load.message and "sample/rejection_sampler.py, line 8" in load.message
        )

        saved = read_traces([item.path for item in report.items])
        assert len(actions.replay(old, saved).items) == 4
        assert actions.replay(new, saved).passed == list(saved)
        assert run_kernel_tests(new, samplers, 0.4).findings == []

        excused = kernel_actions.compare(old, samplers[1:], 0.4, 0, known, tmp_path, quiet)
        assert (excused.verdict, len(excused.others)) == ("holds", 2)
        for release, pool in (("0.24.0", old), ("0.25.0", new)):
            fail = {path: trace for path, trace in known.items() if release in trace.fails_on}
            broken = {item.path: item.invariant for item in actions.replay(pool, fail).items}
            assert broken == {path: trace.invariant for path, trace in fail.items()}


@pytest.mark.nightly
@pytest.mark.parametrize("is_open", [True, False])
def test_each_kernel_defect_is_confirmed_with_vllm_alone(
    root, plain_environment, tmp_path, is_open
):
    folder, scripts = root / "counterexamples", {}
    for path, trace in read_known_kernels(folder).items():
        if ("0.36.0" in trace.fails_on) == is_open:
            scripts.setdefault(trace.fails_on[-1], set()).add(str(path.with_name("confirm.py")))
    assert sum(map(len, scripts.values())) >= (1 if is_open else 5)
    run_all = "import runpy, sys\nfor script in sys.argv[1:]: runpy.run_path(script)"
    for release, own in scripts.items():
        env = plain_environment(find_tree(release).root, folder)
        line = [sys.executable, "-c", run_all, *sorted(own)]
        done = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]


def test_the_gate_runs_the_kernels_that_a_change_touches(edited, faults, tmp_path, monkeypatch):
    old, fixed, race, stray, wrong = (
        faults[name].edit
        for name in (
            "last chunk samples nothing",
            "count advances in batch order",
            "padding program clears a live length",
            "expansion writes one row too many",
            "copy drops its last word",
        )
    )
    renamed = ("worker/utils.py", r"\bkernel_block_sizes\b", "block_sizes")
    base, head = edited("base", [old, fixed]), edited("head", [old, race, stray, wrong, renamed])
    monkeypatch.setattr(gate, "gate_scheduler", lambda *_: Report("gate"))
    monkeypatch.setattr("pagedcheck.properties.gate.kernels.FULL_EFFORT_TESTS", 0)
    with kernels_of(base) as before, kernels_of(head) as after:
        report = gate.gate(before, after, Search(1, features=()), tmp_path, quiet)
        regression = next(item for item in report.new if item.finding.test == "copy-blocks")
        fixed_once = {regression.path: replace(load(regression.path), passes_on=("0.35.0",))}
        search = Search(1, features=(), fail_fast=True)
        fast = gate.gate(before, after, search, tmp_path, quiet, fixed_once)
        padded = run_kernel_tests(after, [TESTS["expand-mapping"]], EFFORT["quick"]).findings

    statuses = {(item.finding.test, item.invariant, item.finding.status) for item in report.items}
    assert statuses == {
        ("rejected-counts", "kernel.equals-reference", "existing"),
        ("advance-computed", "kernel.equals-reference", "fixed"),
        ("positions", "kernel.any-order", "new"),
        ("copy-blocks", "kernel.equals-reference", "new"),
    }
    assert report.verdict == "violated"
    assert ([item.path for item in fast.new], fast.extra["cases"]) == ([regression.path], 0)
    assert not any("attention" in entry.name for entry in report.checked)
    # A signature that we can't follow is not checked, and that is no pass.
    [skipped] = (e for e in report.listed["kernels_not_checked"] if e.name[:4] != "far-")
    assert (skipped.name, skipped.fields["absent"]) == ("zero-blocks", False)
    assert "zero-blocks" in report.problem and "kernel_block_sizes" in report.problem

    message = padded[0].violation.message
    assert "_expand_idx_mapping_kernel stores at index" in message
    line = int(message.rpartition("line ")[2].rstrip(")."))
    source = (head.root / "vllm/v1/worker/gpu/input_batch.py").read_text().splitlines()
    assert "tl.store(expanded_idx_mapping_ptr" in source[line - 1]


def test_planted_faults_are_caught_by_the_composite_checks(edited, faults):
    names = (
        "slot keeps its last request's drafts",
        "resumed request appends to a stale table",
        "padding resamples from a residual",
    )
    tests = [TESTS[faults[name].kernel] for name in names]
    with kernels_of(edited("copy", [faults[name].edit for name in names])) as pool:
        result = run_kernel_tests(pool, tests, EFFORT["quick"])
    assert {finding.violation.symptom for finding in result.findings} == {
        ("kernel.drops-placeholders", "padded-input-ids: the input ids"),
        ("kernel.equals-reference", "end-to-end: gathered table"),
        ("kernel.keeps-distribution", "distribution: padded"),
    }


def test_which_free_row_a_request_takes_is_policy(edited):
    oldest = ("worker/gpu/states.py", r"free_indices\.pop\(\)", "free_indices.pop(0)")
    with kernels_of(edited("copy", [oldest])) as pool:
        result = run_kernel_tests(pool, [TESTS["padded-input-ids"]])
    assert (result.findings, result.problem) == ([], None)


def test_cuda_without_a_gpu_could_not_check(cli):
    no_gpu = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    ran = cli(
        *["kernels", "--vllm", "0.35.0", "--device", "cuda", "--only", "copy-blocks", "--json"],
        env=no_gpu,
    )
    assert (ran.status, ran.json["verdict"]) == (3, "could-not-check")
    assert "--device cuda needs a GPU" in ran.err
