"""vLLM's whole engine on a CPU. benchmarks/runner.py has more cases, more faults and V1."""

import runpy
import subprocess
import sys

from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.kernels.runner import check_slots, check_warm_up
from pagedcheck.kernels.runner.scenarios import CASES, CUT_DRAFTS, RunnerCase
from pagedcheck.spec.scenario import Arrive, Scenario


def test_the_real_runner_writes_the_slots_that_the_simulated_worker_writes():
    cases = [case for case in CASES if case.name in ("mamba, async", "eagle, async")]
    one_step = Scenario(CASES[0].scenario.config, (Arrive("a", (10,)),))
    alone = RunnerCase("alone", one_step, needs=("preemption",))
    mamba, eagle, cut, unreached = check_slots(find_tree("0.35.0"), [*cases, CUT_DRAFTS, alone])

    assert (mamba.result, eagle.result) == ("agrees", "agrees"), (mamba, eagle)
    assert mamba.fields["states"] > 20 and eagle.fields["slots"] > 100
    assert eagle.fields["situations"].keys() >= {
        "chunked prompt",
        "prefix hit",
        "preemption",
        "overlapping steps",
        "padded admission",
        "accepted draft",
        "rejected draft",
    }
    # A real defect, which shows that the comparison can fail.
    assert cut.result == "differs"
    assert "only the simulated worker writes draft slot" in cut.detail
    assert (unreached.result, unreached.detail) == ("not-checked", "Never reached: preemption.")


def test_the_guard_keeps_a_warm_up_out_of_live_kv():
    checks = check_warm_up(find_tree("0.35.0"))
    assert [check.result for check in checks] == ["agrees", "agrees"], checks
    assert checks[0].fields == {"overwritten": [], "overwritten_without_guard": [1, 2, 3, 4]}


def test_a_guard_that_does_not_redirect_writes_is_caught(root, tmp_path):
    edited_copy = runpy.run_path(root / "benchmarks/edits.py")["edited_copy"]
    edit = [("worker/gpu/eplb_utils.py", "null_block = True", "null_block = False")]
    tree = Tree("edited", edited_copy(find_tree("0.35.0").root, edit, tmp_path))
    checks = check_warm_up(tree)
    assert [check.result for check in checks] == ["differs", "differs"], checks
    assert "overwrote the live blocks [1, 2, 3, 4]" in checks[0].detail


def test_a_tree_that_cannot_be_followed_is_not_checked(tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/__init__.py").touch()
    (check,) = check_slots(Tree("empty", tmp_path))
    assert check.result == "not-checked"
    assert "vllm.platforms" in check.detail


def test_the_caller_imports_no_torch(tmp_path):
    code = (
        "import sys, pagedcheck.kernels.runner\n"
        "assert not {'torch', 'triton', 'vllm'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0
