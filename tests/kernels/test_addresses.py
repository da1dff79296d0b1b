"""The kernels at the addresses of real caches."""

import runpy

import numpy as np
import pytest

from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.execution.pool import Pool
from pagedcheck.kernels.examples import absence
from pagedcheck.kernels.families import TESTS
from pagedcheck.kernels.placement import PAGES, far_blocks
from pagedcheck.properties.search.kernels import run_kernel_tests
from pagedcheck.properties.search.known import read_known_kernels
from pagedcheck.properties.target import Target
from pagedcheck.spec.kernel_cases import Addresses

FAR = [test for test in TESTS.values() if test.takes is Addresses]


@pytest.fixture(scope="module")
def faults(root):
    return runpy.run_path(root / "benchmarks" / "kernel_edits.py")["FAULTS"]


def symptoms(tree, tests):
    with Pool(Target(tree, kernels=True)) as pool:
        result = run_kernel_tests(pool, tests)
    assert result.problem is None
    assert all(tally.cases and not tally.interpreted for tally in result.tallies.values())
    return {finding.violation.symptom for finding in result.findings}


@pytest.mark.parametrize("stride", [512, 9216, 1 << 21])
def test_far_pages_lie_just_past_both_limits_and_at_the_end(stride):
    num_blocks = 2**34 // stride
    blocks = far_blocks(num_blocks, stride, seed=1)
    assert len(set(blocks)) == PAGES and min(blocks) > 0 and max(blocks) == num_blocks - 1
    offsets = np.array(blocks) * stride
    for limit in (2**31, 2**32):
        assert ((limit < offsets) & (offsets <= limit + stride)).any()


def test_a_gpu_is_told_that_these_are_not_checked():
    assert all("--device cpu" in absence(test, "cuda") for test in FAR)


def test_each_test_has_a_planted_fault_or_an_open_defect(faults, root):
    known = read_known_kernels(root / "counterexamples").values()
    failing = {trace.test for trace in known if not trace.passes_on}
    assert {test.name for test in FAR} <= failing | {fault.kernel for fault in faults.values()}


@pytest.mark.nightly
def test_the_page_offset_of_decode_attention_wraps_in_0_24():
    names = "far-decode", "far-grouped-decode", "far-mla-decode"
    assert symptoms(find_tree("0.24.0"), [TESTS[name] for name in names]) == {
        ("kernel.in-bounds", f"{name}: load before a tensor") for name in names
    }


def test_0_36_shows_planted_wraps_and_its_known_one_and_no_other(faults, root, tmp_path):
    edits = [faults[f"offset wraps: {name}"].edit for name in ("diffkv write", "zeroing")]
    # Without a sign it stays in bounds, so only the comparison of results can tell.
    offset = r"kv_page_number \* stride_buf_vpbs \+ kv_in_page"
    unsigned = "kv_page_number * stride_buf_vpbs % 2**32 + kv_in_page"
    edits.append(("attention/ops/triton_decode_attention.py", offset, unsigned))
    edited_copy = runpy.run_path(root / "benchmarks" / "edits.py")["edited_copy"]
    tree = Tree("a copy", edited_copy(find_tree("0.36.0").root, edits, tmp_path))
    found = symptoms(tree, FAR)
    assert ("kernel.equals-reference", "far-decode: output") in found
    assert {signature.partition(":")[0] for _, signature in found} == {
        "far-decode",
        "far-diffkv",
        "far-zero-blocks",
        "far-xpu-sparse-mla",
    }
