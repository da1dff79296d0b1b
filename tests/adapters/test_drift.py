"""vLLM renames and adds things. That may cost a check, and must never give a wrong verdict."""

import json

import pytest
from pydantic import Field, dataclasses, field_validator

from pagedcheck.adapters.drift.errors import at_start_up
from pagedcheck.adapters.drift.losses import HAS, RECORD, lost_features, lost_names
from pagedcheck.adapters.drift.vocabulary import Vocabulary
from pagedcheck.adapters.planner import runner_order
from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.cli.commands.gate import gate_scheduler
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import ASSERTS, MOVED, CouldNotCheck

NEWEST = "0.36.0"
# A field that we read, a statistic, a method that we override, a key, and a field that we set.
RENAMES = {
    "kv_cache_block_copies": {"partial-hits", "context-parallel"},
    "num_preempted_reqs": {"stats"},
    "ensure_cache_available": {"encoder-cache"},
    "do_remote_decode": {"pd", "connector-workers"},
    "skip_reading_prefix_cache": {"request-options"},
}


@pytest.fixture(scope="module")
def renames(benchmark_module):
    return benchmark_module("renames")


@pytest.fixture(scope="module")
def renamed(renames, tmp_path_factory):
    return renames.renamed_copy(find_tree(NEWEST).root, RENAMES, tmp_path_factory.mktemp("tree"))


def test_the_record_has_every_name_that_the_adapter_uses(benchmark_module):
    root, record = find_tree(NEWEST).root, json.loads(RECORD.read_bytes())
    tree, names = Vocabulary(root), benchmark_module("names").names_of_vllm([root])
    assert record["releases"][-1] == NEWEST
    recorded = {name for name, row in record["names"].items() if row[-1] == HAS}
    assert {name for name in names if name in tree} - recorded == set(), "Run benchmarks/names.py."


def test_a_name_that_a_release_never_had_is_not_lost():
    old = Vocabulary(find_tree("0.24.0").root)
    assert "kv_cache_block_copies" not in old
    assert lost_names(old) == set()


def test_a_lost_name_costs_the_features_that_need_it(renamed):
    lost = lost_features(Vocabulary(renamed.root))
    assert lost.keys() == set().union(*RENAMES.values())
    for name, features in RENAMES.items():
        assert all(name in lost[feature] and "adapters/" in lost[feature] for feature in features)


def test_a_name_that_every_episode_needs_stops_the_run(renames, tmp_path):
    tree = renames.renamed_copy(find_tree(NEWEST).root, ["min_tokens"], tmp_path)
    with pytest.raises(
        CouldNotCheck, match=r"lost min_tokens, which adapters/scheduler/requests\.py"
    ):
        lost_features(Vocabulary(tree.root))


def test_the_gate_names_what_moved_and_checks_the_rest(vllm, renamed, edits, tmp_path):
    # Also a new order to the worker, which takes the place of one that the adapter reads...
    change = [
        ("core/sched/output.py", r"    skip_drafts: bool = False\n", r"\g<0>    wipes: int = 0\n"),
        (
            "core/sched/scheduler.py",
            r"(?m)^        scheduler_output\.kv_connector_block_state = None\n",
            r"\g<0>        if self.num_sampled_tokens_per_step == 0:\n"
            r"            scheduler_output.wipes = 1\n"
            r"            scheduler_output.total_num_scheduled_tokens += 1\n",
        ),
        # ...and a method that only one class has lost, so that its name is still in the tree.
        ("core/sched/scheduler.py", r"def set_pause_state\(", "def pause("),
        ("core/sched/interface.py", r"def set_pause_state\(", "def pause("),
    ]
    tree = Tree("moved", edits.edited_copy(renamed.root, change, tmp_path / "moved"))
    features = ("prefix-cache", "lora", "pooling", "pause", "stats", "request-options")
    with Pool(Target(tree, logs_decisions=True)) as head:
        search = Search(120, features=features)
        report = gate_scheduler(vllm(NEWEST), head, search, tmp_path, print).as_json()
    assert report["verdict"] == "could-not-check"
    assert "new" not in {finding["status"] for finding in report["findings"]}
    assert report["checked"] == ["prefix-cache", "lora"]
    for name, said in {
        "stats": "num_preempted_reqs, which adapters/scheduler/stats.py",
        "request-options": "skip_reading_prefix_cache, which adapters/scheduler/requests.py",
        "pause": "'set_pause_state' (in engine.py). Mend adapters/scheduler/engine.py",
        "SchedulerOutput.wipes": "adapters/scheduler/steps.py",
    }.items():
        assert said in report["not_checked"][name]
    assert (
        'renamed."num_preempted_reqs" = "num_preempted_reqs_v2"' in report["not_checked"]["stats"]
    )
    assert 'irrelevant."SchedulerOutput.wipes"' in report["not_checked"]["SchedulerOutput.wipes"]


def test_one_line_for_each_rename_restores_the_pass(vllm, renamed, renames, edits, tmp_path):
    renamed = Tree("declared", edits.edited_copy(renamed.root, [], tmp_path / "declared"))
    renames.declare(RENAMES, renamed)
    features = ("prefix-cache", "chunked-prefill", "pd", "mamba", "partial-hits", "stats")
    with Pool(Target(renamed, logs_decisions=True)) as head:
        ours, theirs = (search_of(pool, features) for pool in (head, vllm(NEWEST)))
        assert ours == theirs
        report = gate_scheduler(
            vllm(NEWEST), head, Search(40, features=("prefix-cache", "stats")), tmp_path, print
        )
    assert (report.verdict, report.coverage.not_checked) == ("holds", {})


def search_of(pool, features):
    features += ("multimodal", "encoder-cache", "request-options")
    batch = pool.submit(Runner.search, Plan(0, features), range(120)).result()
    assert {"P/D transfer", "partial hit", "loaded media"} <= batch.situations[""].keys()
    return batch.digests, batch.situations, batch.refusals, batch.witnesses


def raised_by(module, statement):
    try:
        exec(statement, {"__name__": module})
    except Exception as error:
        return error


@dataclasses.dataclass(config={"extra": "forbid"})
class Options:
    size: int = Field(default=1, ge=1)
    names: tuple[str, ...] = ("a",)

    @field_validator("names")
    @classmethod
    def _longest(cls, names):
        return (max(names),)


def refused(**fields):
    with pytest.raises(ValueError) as caught:
        Options(**fields)
    return caught.value


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        (raised_by("vllm.config", "raise ValueError('too small')"), "vLLM refuses"),
        (raised_by("vllm.config", "assert 1 > 2"), ASSERTS),
        (raised_by("vllm.config", "max([])"), MOVED),
        (raised_by("vllm.config", "raise KeyError('layer')"), MOVED),
        (raised_by("pagedcheck.adapters.planner.layers", "raise ValueError('ours')"), MOVED),
        (refused(size=0), "vLLM refuses"),
        (refused(width=2), MOVED),
        (refused(names=()), MOVED),
    ],
)
def test_only_validation_counts_as_a_refusal(error, verdict):
    assert str(at_start_up(error)).startswith(verdict)


@pytest.mark.parametrize(
    ("release", "is_v2", "order"),
    [
        ("0.33.0", False, "flush zero copy move-states load"),
        ("0.35.0", True, "zero copy move-states flush load"),
        ("0.36.0", True, "flush zero copy move-states load"),
    ],
)
def test_the_order_of_a_runner_is_read_from_its_source(release, is_v2, order):
    assert runner_order.phases(find_tree(release).root, is_v2) == tuple(order.split())


def test_a_call_that_the_runner_is_not_seen_to_make_is_drift(edits, tmp_path):
    hidden = [("worker/gpu/model_runner.py", r"(\w+)\.zero_block_ids\(", r"\1.__call__(")]
    tree = Vocabulary(edits.edited_copy(find_tree(NEWEST).root, hidden, tmp_path))
    assert runner_order.lost_features(tree).keys() == {"mamba", "layers"}
