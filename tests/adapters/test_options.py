"""Every option of vLLM is drawn or set aside, `--set` pins one, and every two meet."""

import ast

import pytest

from pagedcheck.adapters.planner.fields import DRAWN, SET_ASIDE
from pagedcheck.adapters.planner.options import ALWAYS, WHEN_SET
from pagedcheck.adapters.planner.pins import applied, parse
from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.properties.generate.pairs import features_for, legal_pairs
from pagedcheck.properties.generate.pinning import required_by, ruled_out_by
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.search.batch import BATCH, Batch
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.properties.search.guide import Guide
from pagedcheck.simulator.world import Outcome
from pagedcheck.spec.errors import Unsupported, UsageError
from pagedcheck.spec.features import FEATURES, features_of
from pagedcheck.spec.legality import first_problem

CONFIGS = {
    "scheduler": "SchedulerConfig",
    "cache": "CacheConfig",
    "speculative": "SpeculativeConfig",
    "kv_transfer": "KVTransferConfig",
}


def fields_of(module, owner):
    source = (find_tree("0.36.0").root / "vllm" / "config" / f"{module}.py").read_bytes()
    [body] = [n.body for n in ast.parse(source).body if getattr(n, "name", "") == owner]
    declared = (node for node in body if isinstance(node, ast.AnnAssign))
    return {n.target.id for n in declared if "Var[" not in ast.unparse(n.annotation)}


def test_each_field_of_the_configs_is_drawn_or_set_aside_with_a_reason():
    real = {f"{owner}.{f}" for module, owner in CONFIGS.items() for f in fields_of(module, owner)}
    drawn = {option.field for option in (*ALWAYS, *WHEN_SET)}
    drawn |= {f"{owner}.{name}" for owner, names in DRAWN.items() for name in names.split()}
    aside = set(" ".join(SET_ASIDE.values()).split())
    assert sorted(f for f in real - drawn if f.partition(".")[2] not in aside) == []
    assert sorted(drawn - real) == []
    assert sorted(aside - {field.partition(".")[2] for field in real - drawn}) == []


def test_a_pinned_field_has_that_value_in_every_scenario():
    pins = parse(
        [
            "scheduler_config.max_num_seqs=2",
            "scheduler_config.policy=priority",
            " cache_config.enable_prefix_caching = False",
            "cache_config.block_size=16",
            'kv_transfer_config={"kv_load_failure_policy": "recompute"}',
        ]
    )
    ruled_out = ruled_out_by(pins)
    assert {"prefix-cache", "kv-events", "partial-hits"} <= ruled_out.keys()
    plan = Plan.with_edges(0, tuple(name for name in FEATURES if name not in ruled_out))
    scenarios = [plan.episode(index, pins=pins) for index in range(100)]
    scenarios += [plan.episode(i, parent, pins=pins) for i, parent in enumerate(scenarios)]
    legal = [scenario for scenario in scenarios if first_problem(scenario) is None]
    assert len(legal) > 180
    for config in (scenario.config for scenario in legal):
        for node in config.nodes.values():
            assert (node.max_requests, node.priority, node.prefix_cache) == (2, True, False)
        assert config.connector is None or config.connector.recompute_failures
        assert all(group.block_size % 16 == 0 for group in config.groups)
    assert len({features_of(scenario) for scenario in legal}) > 30


def test_any_other_field_goes_to_vllm_but_turns_no_feature_on():
    extra = "kv_transfer_config.kv_connector_extra_config"
    pinned = parse(["scheduler_config.stream_interval=3", f"{extra}.mine=a=b"]).for_vllm
    ours = {"scheduler_config": {"max_num_seqs": 1}}
    expected = {"scheduler_config": {"max_num_seqs": 1, "stream_interval": 3}}
    assert applied(ours, pinned) == expected
    ours["kv_transfer_config"] = {"kv_connector_extra_config": {"size": 1}}
    both = {"kv_connector_extra_config": {"size": 1, "mine": "a=b"}}
    assert applied(ours, pinned)["kv_transfer_config"] == both


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (["max_num_seqs"], "PATH=VALUE"),
        (["scheduler_config.max_num_seqs=many"], "Expected `int`"),
        (["scheduler_config.max_num_seqs=0"], "max_requests must be from 1"),
        (["scheduler_config.policy=lifo"], "fcfs or priority"),
        (["scheduler_config.async_scheduling=maybe"], "Expected `bool`"),
        (["scheduler_config.watermark=1e999"], "watermark=1e999"),
        (["a=1", "a.b.c=2"], "another --set"),
        (["speculative_config.method=ngram"], "--features"),
        (["cache_config.block_size=0"], "block_size must be from 1"),
    ],
)
def test_a_bad_setting_is_named(settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        required_by(parse(settings))


def test_options_that_exclude_each_other_are_no_pair():
    assert features_for(["load-failure", "host-buffer"]) == {"load-failure", "pd"}
    assert features_for(["mooncake", "host-buffer"]) is None
    assert features_for(["pooling", "dynamic-drafts"]) is None
    assert ("async", "spec") in legal_pairs(("async", "spec"))
    assert ("async", "logprobs") not in legal_pairs(("async", "spec"))


def test_every_pair_is_drawn_within_the_budget_of_a_gate():
    """Nothing is run, so the guide has no corpus to vary and every pair counts."""
    coverage, early = Coverage(None, {}), None
    plan, guide = Plan(0, coverage.features), Guide("0")
    for first in range(0, 2400, BATCH):
        batch, hints = Batch(), guide.hints.popleft()
        for index, pairs in enumerate(hints.pairs, first):
            batch.record(index, plan.episode(index, pairs=pairs), Outcome([]))
        batch.runs.clear()
        guide.learn(batch)
        coverage.total.add(batch)
        early = coverage.unmet_pairs if first == 400 else early
    assert len(early) > 100 and coverage.num_pairs > 2500
    assert coverage.unmet_pairs == []


def test_an_option_that_the_tree_lacks_does_not_use_up_the_episodes_for_pairs():
    features = ("prefix-cache", "chunked-prefill", "async", "spec", "lora", "admission")
    plan, guide, wanted = Plan(0, features), Guide("0", features=features), []
    for first in range(0, 800, BATCH):
        batch, hints = Batch(), guide.hints.popleft()
        wanted += [option for pairs in hints.pairs for pair in pairs for option in pair]
        for index, pairs in enumerate(hints.pairs, first):
            scenario = plan.episode(index, pairs=pairs)
            is_lacking = scenario.config.main.watermark
            batch.record(index, scenario, Unsupported("no") if is_lacking else Outcome([]))
        batch.runs.clear()
        guide.learn(batch)
    assert wanted and "watermark" not in wanted
