"""The parts of the kernel tests that need no vLLM: traces, cases, shrinking and statistics."""

import json
import math
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scenarios import arrive, scenario

from pagedcheck.cli.commands import kernel_actions
from pagedcheck.cli.reports import html, junit, markdown, terminal
from pagedcheck.cli.reports.report import KernelItem, Report
from pagedcheck.kernels.examples import draw
from pagedcheck.kernels.families import TESTS
from pagedcheck.kernels.families.distribution import binomial_tail, first_deviation
from pagedcheck.properties.gate.kernels import run_kernel_gate, touched_tests
from pagedcheck.properties.kernel_runner import KernelTally
from pagedcheck.properties.search.kernels import KernelResult
from pagedcheck.properties.shrink.kernels import shrink_case
from pagedcheck.properties.target import Target
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.config import CacheGroup
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.finding import KernelFinding, Violation
from pagedcheck.spec.kernel_cases import AttentionCase, BatchRequest, InputBatch, Serving, States
from pagedcheck.spec.trace import KernelTrace, Trace, dumps, loads

BATCH = InputBatch((BatchRequest(0, computed=5, generated=2, drafts=2), BatchRequest(3, tokens=4)))
TEXT = dumps(KernelTrace.of("positions", BATCH, "kernel.in-bounds"))


def test_drawn_cases_are_legal_repeatable_and_survive_a_round_trip():
    for test in {test.takes: test for test in TESTS.values() if test.cases != ()}.values():
        cases = test.cases
        if not isinstance(cases, tuple):
            cases = draw(test.cases, 8, "a seed")
            assert cases == draw(test.cases, 8, "a seed") != draw(test.cases, 8, "another")
        for case in cases:
            trace = KernelTrace.of(test.name, case)
            assert isinstance(case, test.takes)
            assert loads(dumps(trace).encode()) == trace


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"computed"', '"computd"', '"computd". Did you mean "computed"'),
        ('"batch"', '"bunch"', 'case.type must be one of .*not "bunch"'),
        ('"tokens": 4', '"tokens": 1000000000', "tokens must be .*at most 4096"),
        ('"slot": 3', '"slot": -1', "slot must be .*at least 0"),
        ('"slot": 3', '"slot": 0', "the same slot"),
        ('"drafts": 2', '"drafts": 2, "accepted": 3', "accepted must not exceed drafts"),
        (
            '"requests": [',
            '"groups": [{"kind": "full", "block_size": 0}], "requests": [',
            "block_size",
        ),
        ('"requests": [', '"requests": [' + '{"slot": 1},' * 20, "of length 16 or less"),
    ],
)
def test_a_mistake_in_a_kernel_trace_is_named(old, new, complaint):
    assert old in TEXT
    with pytest.raises(UsageError, match=complaint):
        loads(TEXT.replace(old, new).encode())


@pytest.mark.parametrize(
    "case",
    [
        AttentionCase(
            InputBatch((BatchRequest(0, blocks=((4096,),)),), (CacheGroup("full", 256),)),
            head_size=1024,
        ),
        States(InputBatch((BatchRequest(0, 4096),), (CacheGroup("mamba", 1),)), channels=2048),
    ],
)
def test_a_case_that_would_take_gigabytes_is_refused(case):
    with pytest.raises(UsageError, match="elements"):
        loads(dumps(KernelTrace.of("attention", case)).encode())


def test_commands_say_what_they_cannot_do_with_a_kernel_trace(cli, tmp_path):
    (tmp_path / "kernel.json").write_text(TEXT)
    (tmp_path / "scenario.json").write_text(dumps(Trace.of(scenario(arrive("a", 3)))))
    mixed = cli("replay", ".")
    assert mixed.status == 3
    assert "holds    scenario.json" in mixed.out and "Name a --vllm" in mixed.out
    exported = cli("export", "kernel.json")
    assert exported.status == 3 and "is a kernel trace" in exported.err
    misspelt = cli("kernels", "--only", "position")
    assert misspelt.status == 2 and "Did you mean 'positions'" in misspelt.err


@pytest.mark.parametrize(
    ("test", "complaint"), [("os.system", "no kernel test"), ("rejection", "type 'verification'")]
)
def test_a_trace_can_name_only_a_test_that_takes_its_case(test, complaint):
    with pytest.raises(UsageError, match=complaint):
        kernel_actions.validate({Path("a.json"): KernelTrace.of(test, BATCH)})


def test_shrinking_keeps_only_what_the_failure_needs():
    requests = (
        BatchRequest(4, 1025, 7, left=3),
        BatchRequest(2, 900, generated=5, drafts=4, accepted=3),
    )
    failing = [InputBatch(requests, (CacheGroup("sliding-window", 6, 9),), padding=3, seed=77)]

    def still_fails(case):
        assert case.problem is None
        if any(request.accepted >= 2 for request in case.requests):
            failing.append(case)
        return failing[-1] is case

    shrink_case(failing[0], still_fails)
    assert failing[-1] == InputBatch(
        (BatchRequest(0, computed=1, generated=1, drafts=2, accepted=2),)
    )


def test_the_binomial_tail_is_exact():
    lower = sum(math.comb(40, k) * 0.3**k * 0.7 ** (40 - k) for k in range(5))
    assert binomial_tail(4, 40, 0.3) == pytest.approx(2 * lower)
    assert binomial_tail(20, 20, 0.5) == pytest.approx(2 * 0.5**20)


def test_the_distribution_test_passes_a_fair_sampler_and_fails_a_biased_one():
    target, random = np.array([[0.5, 0.3, 0.15, 0.05]]), np.random.default_rng(0)

    def alarms(chances):
        samples = (random.choice(4, (400, 1), p=chances).tolist() for _ in range(40))
        return sum(first_deviation(target, outputs) is not None for outputs in samples)

    assert alarms(target[0]) == 0
    assert alarms([0.3, 0.5, 0.15, 0.05]) == 40
    assert first_deviation(target, [[]] * 400) == "400 of 400 requests emit no token."


def test_the_gate_chooses_tests_by_file_and_by_imported_device_function(tmp_path):
    def tree(name, helper="", scheduler=""):
        files = {
            "worker/utils.py": "from vllm.v1.helper import f\nfrom vllm.v1.scheduler import g\n",
            "helper.py": "from . import inner\n@triton.jit\ndef f(): inner.h()",
            "inner.py": f"@triton.jit\ndef h(): ...{helper}",
            "scheduler.py": f"def g(): ...{scheduler}",
        }
        for file, text in files.items():
            path = tmp_path / name / "vllm" / "v1" / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return tmp_path / name

    base, elsewhere = tree("base"), tree("elsewhere", scheduler="# changed")
    chosen = touched_tests(base, tree("head", helper="# changed"), None)
    assert [test.name for test in chosen] == [
        "zero-blocks",
        "copy-blocks",
        "far-zero-blocks",
        "far-copy-blocks",
    ]
    assert touched_tests(base, elsewhere, None) == []


@pytest.mark.parametrize("base_has_it", [True, False])
def test_the_gate_does_not_pass_a_kernel_that_head_has_lost(base_has_it, monkeypatch):
    def run(tally, *_):
        return KernelResult("here", {"copy-blocks": tally})

    monkeypatch.setattr("pagedcheck.properties.gate.kernels.run_kernel_tests", run)
    base = KernelTally(cases=5) if base_has_it else KernelTally(absence="it has none")
    result, _ = run_kernel_gate(
        base, KernelTally(absence="it has none"), [TESTS["copy-blocks"]], 0, print
    )
    assert bool(result.problem) == base_has_it


def test_text_in_a_kernel_finding_stays_text():
    hostile = "<script>x</script>\x1b[2J```"
    episode = scenario(arrive(hostile, 3))
    case = Serving(episode.config, episode.events, steps=2)
    violation = Violation("kernel.equals-reference", "end-to-end: output", hostile, "kernel")
    item = KernelItem(KernelFinding("end-to-end", case, violation), Path("a.json"), Target(), "X")
    report = Report("test", [item])

    text = terminal.as_text(report)
    assert "\x1b" not in text and "The fault is the kernel's." in " ".join(text.split())
    assert "<script>" not in html.render(item)
    assert ElementTree.fromstring(junit.render(report)).get("failures") == "1"
    saved = markdown.render(report).partition("````json\n")[2].partition("\n````")[0]
    assert loads(saved.encode()).case == case
    finding = json.loads(json.dumps(report.as_json()))["findings"][0]
    assert {"invariant", "status", "features", "events", "trace"} <= finding.keys()


@pytest.mark.parametrize(
    ("entry", "key", "verdict"),
    [
        (Checked("a", "agrees"), "checks", "holds"),
        (Checked("a", "differs"), "checks", "violated"),
        (Checked("a", "not-checked"), "checks", "could-not-check"),
        (Checked("a", "not-checked", fields={"absent": True}), "checks", "holds"),
        (Checked("a", "refuted"), "theorems", "violated"),
        (Checked("a", "unknown"), "theorems", "could-not-check"),
    ],
)
def test_a_check_without_a_trace_counts_in_the_verdict(entry, key, verdict):
    report = Report("test")
    kernel_actions.add_checks(report, [entry])
    assert (report.verdict, report.listed) == (verdict, {key: [entry]})
    failures = ElementTree.fromstring(junit.render(report)).get("failures")
    assert failures == str(int(verdict == "violated"))


def test_the_command_imports_no_part_of_vllms_stack(tmp_path):
    code = (
        "import sys, pagedcheck.cli.main\n"
        "assert not {'vllm', 'torch', 'triton'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_manual_lists_every_test(root):
    page = "".join(
        (root / "docs" / name).read_text() for name in ("kernels.md", "kernel-addresses.md")
    )
    assert [name for name in TESTS if f"`{name}`" not in page] == []
