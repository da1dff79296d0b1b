"""The whole engine on a real GPU."""

import os

import pytest
from gpu import needs_gpu
from scenarios import arrive, scenario

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.spec.trace import Trace, dumps

pytestmark = needs_gpu

# Only a prompt of five tokens is sent a terabyte astray.
WILD_STORE = (
    "worker/gpu/input_batch.py",
    r"tl\.store\(pos_ptr \+ start \+ block",
    r"\g<0> + ((query_len == 5).to(tl.int64) << 37)",
)


@pytest.fixture
def traces(tmp_path):
    for name, length in ("a", 3), ("b", 5), ("c", 7):
        alone = scenario(arrive(name, length), runner=True)
        (tmp_path / f"{name}.json").write_text(dumps(Trace.of(alone)))
    return "a.json", "b.json", "c.json"


def test_compiling_the_kernels_is_no_hang(cli, traces, tmp_path):
    cold = {**os.environ, "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    ran = cli("replay", *traces, "--vllm", "0.36.0", "--device", "cuda", env=cold)
    assert ran.status == 0, ran.out + ran.err
    assert any((tmp_path / "triton").glob("*/*.cubin"))


def test_a_fault_on_the_gpu_is_blamed_on_its_episode_alone(cli, edits, traces, tmp_path):
    tree = edits.edited_copy(find_tree("0.36.0").root, [WILD_STORE], tmp_path / "tree")
    ran = cli("replay", *traces, "--vllm", tree, "--device", "cuda", "--json")
    assert ran.status == 1, ran.out + ran.err
    [finding] = ran.json["findings"]
    assert (finding["invariant"], finding["fault"]) == ("crash.process-survives", "worker")
    assert finding["trace"].endswith("b.json")
