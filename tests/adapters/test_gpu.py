"""The whole engine on a real GPU."""

import os

import pytest
from gpu import needs_gpu
from scenarios import arrive, scenario

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.properties.engine_checks.cases import CASES
from pagedcheck.spec.scenario import Rescale, Scenario
from pagedcheck.spec.trace import Trace, dumps

pytestmark = needs_gpu

# Only a prompt of five tokens is sent a terabyte astray.
WILD_STORE = (
    "worker/gpu/input_batch.py",
    r"tl\.store\(pos_ptr \+ start \+ block",
    r"\g<0> + ((query_len == 5).to(tl.int64) << 37)",
)


def test_compiling_the_kernels_is_no_hang(cli, tmp_path):
    """A rescale launches every kernel for the first time, in one call."""
    config = next(case for case in CASES if case.name == "eagle, async").scenario.config
    rescaled = Scenario(config, (Rescale(), arrive("a", 3))).with_config(runner=True)
    (tmp_path / "a.json").write_text(dumps(Trace.of(rescaled)))
    cold = {**os.environ, "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    ran = cli("replay", "a.json", "--vllm", "0.36.0", "--device", "cuda", env=cold)
    assert ran.status == 0, ran.out + ran.err
    assert any((tmp_path / "triton").glob("*/*.cubin"))


def test_a_fault_on_the_gpu_is_blamed_on_its_episode_alone(cli, edits, tmp_path):
    traces = "a.json", "b.json", "c.json"
    for name, length in zip(traces, (3, 5, 7), strict=True):
        (tmp_path / name).write_text(dumps(Trace.of(scenario(arrive("a", length), runner=True))))
    tree = edits.edited_copy(find_tree("0.36.0").root, [WILD_STORE], tmp_path / "tree")
    ran = cli("replay", *traces, "--vllm", tree, "--device", "cuda", "--json")
    assert ran.status == 1, ran.out + ran.err
    [finding] = ran.json["findings"]
    assert (finding["invariant"], finding["fault"]) == ("crash.process-survives", "worker")
    assert finding["trace"].endswith("b.json")


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        ("rescale-warm-up-races-on-table/trace.json", "can be made to lag"),
        ("placeholder-accepted-as-draft/v2-loads-before.json", "only with --device cpu"),
    ],
)
def test_what_only_the_cpu_checks_does_not_pass_on_a_gpu(cli, root, trace, reason):
    ran = cli("replay", root / "counterexamples" / trace, "--vllm", "0.36.0", "--device", "cuda")
    assert ran.status == 3 and reason in " ".join((ran.out + ran.err).split())
