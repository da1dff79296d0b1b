"""vLLM's connectors with their own worker halves."""

import subprocess
import sys
from pathlib import Path

import pytest
from faults import CONNECTOR_FAULTS
from msgspec.structs import replace
from scenarios import FULL, arrive, node, scenario

from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.spec.config import CacheGroup, ConnectorConfig
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.scenario import Arrive, Fault, Land, Scenario, Tick, Wait
from pagedcheck.spec.trace import Trace, dumps

HYBRID = (*FULL, CacheGroup("mamba", 4))
CACHING = {"prefix_cache": True, "chunked_prefill": True}
ROUND = (Tick(2, "prefill"), Land(), Tick(2), Land())


def pair(kind, *events, ranks=(1, 1), groups=FULL, main=None, kv_heads=4, mla=False, **options):
    prefill, decode = (node(tensor_parallel=each, **CACHING) for each in ranks)
    return scenario(
        *(events or [arrive("a", 10, max_tokens=3, disaggregated=True)]),
        groups=groups,
        main=replace(decode, **main or {}),
        prefill=prefill,
        connector=ConnectorConfig(kind, real_workers=True, **options),
        kv_heads=kv_heads,
        mla=mla,
    )


def store(kind, groups=FULL, ranks=1, async_steps=0, **options):
    """The second request takes the whole pool, so the third must load what the first stored."""
    others = [Arrive(name, (token,) * 30) for token, name in enumerate("bc", 1)]
    turns = [(each, *[Tick(2), Land()] * 6) for each in (arrive("a", 17), *others, arrive("d", 18))]
    main = node(num_blocks=9 + 4 * (groups != FULL), async_steps=async_steps, **CACHING)
    return scenario(
        *(event for turn in turns for event in turn),
        groups=groups,
        main=replace(main, tensor_parallel=ranks),
        connector=ConnectorConfig(kind, "kv_both", store_blocks=64, real_workers=True, **options),
        kv_heads=4,
    )


def on_runner(episode):
    return episode.with_config(runner=True, kv_heads=1, device_lags=True)


SOUND = {
    "pull, more ranks to decode": pair("nixl-pull", ranks=(1, 4)),
    "pull, more ranks to prefill": pair("nixl-pull", ranks=(4, 2), groups=HYBRID),
    "pull, MLA": pair("nixl-pull", ranks=(2, 4), kv_heads=1, mla=True),
    "pull, larger blocks": pair("nixl-pull", main={"block_scale": 2}),
    "pull, host buffers": pair("nixl-pull", host_buffer=True, decode_host_buffer=True),
    "pull and offloading": pair("nixl-pull", store_blocks=8),
    "push": pair("nixl-push", ranks=(1, 2), concurrent_proxy=True, slow_threads=True),
    "mooncake": pair("mooncake", ranks=(2, 1), slow_threads=True),
    "mooncake, by layer": pair("mooncake", layerwise=True, concurrent_proxy=True),
    "offloading": store("offloading", ranks=2, blocks_per_chunk=2),
    "offloading, disk": store("offloading", disk_tier=True, slow_threads=True),
    "simple": store("simple-offload", HYBRID),
    "mooncake store": store("mooncake-store", HYBRID, ranks=2),
    "pull on the runner": on_runner(pair("nixl-pull")),
    "offloading on the runner": on_runner(store("offloading")),
}


def play(pool, episode):
    assert first_problem(episode) is None
    outcome = pool.submit(Runner.play, episode).result()
    assert not isinstance(outcome, Exception), outcome
    return outcome


@pytest.mark.parametrize("name", SOUND)
def test_kv_arrives_whole(vllm, name):
    outcome = play(vllm("0.36.0"), SOUND[name])
    assert outcome.violations == [] and "load by a real worker" in outcome.situations


@pytest.mark.parametrize("runner", [False, True])
@pytest.mark.parametrize("counts", [(2, 2), (4, 3)])
def test_the_smallest_store_has_room_for_a_block_of_every_layer(vllm, counts, runner):
    """Without that a tiered store crashes at start-up, which gives a harmless change status 3."""
    layers = (CacheGroup("full", 8),) * counts[0] + (CacheGroup("chunked-local", 8, 8),) * counts[1]
    tiers = {"store_blocks": 1, "blocks_per_chunk": 4, "disk_tier": True}
    connector = ConnectorConfig("offloading", "kv_both", real_workers=True, **tiers)
    main = node(num_blocks=64, **CACHING)
    episode = scenario(arrive("a", 17), main=main, groups=layers, connector=connector, kv_heads=4)
    outcome = play(vllm("0.36.0"), on_runner(episode) if runner else episode)
    assert outcome.violations == [] and outcome.steps


@pytest.mark.parametrize("kind", ["transfer", "connection", "restart"])
@pytest.mark.parametrize("connector", ["nixl-pull", "mooncake"])
def test_a_load_that_a_fault_strikes_is_recomputed(vllm, connector, kind):
    events = arrive("a", 10, disaggregated=True), Tick(2, "prefill"), *[Fault(kind)] * 9
    outcome = play(vllm("0.36.0"), pair(connector, *events, recompute_failures=True))
    assert outcome.violations == [] and "failed load" in outcome.situations


def test_the_next_turn_reads_the_decode_nodes_kv(vllm):
    first, second = (
        arrive(n, k, max_tokens=5, disaggregated=True) for n, k in (("a", 6), ("b", 20))
    )
    outcome = play(vllm("0.36.0"), pair("nixl-pull", first, *ROUND * 4, second, bidirectional=True))
    assert outcome.violations == [] and outcome.situations["P/D transfer"] == 3


def test_an_episode_leaves_no_engine_and_no_coroutine_behind(tmp_path):
    paths = [tmp_path / f"{name}.json" for name in ("push", "mooncake")]
    for path in paths:
        path.write_text(dumps(Trace.of(SOUND[path.stem])))
    line = [sys.executable, Path(__file__).with_name("count_engines.py"), *paths]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0 and "Exception ignored" not in done.stderr, done.stderr
    alive = list(map(int, done.stdout.split()))
    assert alive[-2:] == alive[2:4]


def test_episodes_repeat(vllm):
    plan = Plan(0, ("pd", "offloading", "connector-workers", "load-failure", "prefix-cache"))
    episodes = [e for e in map(plan.episode, range(24)) if e.config.has_real_workers]
    runs = [[play(vllm("0.36.0"), each) for each in order] for order in (episodes, episodes[::-1])]
    assert len(episodes) > 5 and runs[0] == runs[1][::-1]


@pytest.mark.parametrize(
    "kind", ["nixl-pull", "nixl-push", "mooncake", "offloading", "mooncake-store"]
)
def test_our_model_of_a_worker_half_agrees_with_the_real_one(vllm, kind):
    """They report at other moments, so each request has the engine to itself."""
    is_pair = kind not in ("offloading", "mooncake-store")
    plan = Plan(0, ("pd" if is_pair else "offloading", "prefix-cache"))
    drawn = (e for e in map(plan.episode, range(200)) if e.config.connector)
    loads = 0
    for episode in [e for e in drawn if e.config.connector.kind == kind][:6]:
        pause = [*(ROUND if is_pair else (Tick(2), Land()))] * 5
        requests = [replace(each, max_tokens=2, min_tokens=0) for each in episode.arrivals[:6]]
        modelled = Scenario(episode.config, tuple(e for each in requests for e in (each, *pause)))
        real = modelled.with_config(connector=replace(episode.config.connector, real_workers=True))
        ours, theirs = (play(vllm("0.36.0"), each) for each in (modelled, real))
        assert ours.violations == theirs.violations == []
        chunks = [[(d.node, d.chunks) for d in o.decisions if d.chunks] for o in (ours, theirs)]
        assert chunks[0] == chunks[1]
        loads += theirs.situations.get("load by a real worker", 0)
    assert loads


def test_a_request_that_comes_and_goes_between_two_waits_may_renew_its_lease(vllm):
    requests = (arrive(name, 1, disaggregated=True) for name in "ab")
    waits = Wait(15, times=3), Wait(6), Land(0), Wait(6), Land(), Tick(), Wait(6)
    small = node(num_blocks=2, token_budget=2, max_requests=1)
    episode = pair("nixl-pull", *requests, *waits, groups=(CacheGroup("full", 2),))
    episode = episode.with_config(max_model_len=2, main=small, prefill=small)
    assert play(vllm("0.36.0"), episode).violations == []


def _two_leases(second):
    """The decode node has only the first request, and renews its lease while it reads."""
    requests = (arrive(name, 5, disaggregated=True) for name in "ab")
    waits = *requests, Tick(2, "prefill"), Land(0), *[Wait(15)] * second
    return pair("nixl-pull", *waits)


def _by_layer(*events):
    request = arrive("a", 10, disaggregated=True)
    options = {"layerwise": True, "concurrent_proxy": True, "recompute_failures": True}
    return pair("mooncake", request, *events, **options)


def _stored_beside_a_queued_step(lags):
    episode = store("offloading", async_steps=1, eager_copies=True)
    events = (arrive("z", 9, max_tokens=9, salt="x"), *episode.events)
    again = arrive("y", 9, salt="x")
    return replace(episode, events=(*events, again)).with_config(device_lags=lags)


# For each fault, a scenario that shows it and a near one that does not.
SHOWN_BY = {
    "progress.lease-ends": (_two_leases(3), _two_leases(1)),
    "transfer.succeeds": (pair("mooncake"), pair("nixl-pull")),
    "transfer.succeeds timed out": (_by_layer(), _by_layer(Tick(2, "prefill"), Wait(600))),
    "content.target-kv heads": (pair("nixl-push", ranks=(1, 2)), pair("nixl-push", ranks=(2, 2))),
    "content.target-kv stream": tuple(map(_stored_beside_a_queued_step, (True, False))),
}


@pytest.mark.xdist_group("faulty 0.36.0")
@pytest.mark.parametrize("fault", CONNECTOR_FAULTS)
def test_a_fault_in_a_worker_half_is_caught(faulty_workers, fault):
    shows, hides = (play(faulty_workers, each).violations for each in SHOWN_BY[fault])
    assert [(v.invariant, v.culprit) for v in shows] == [(fault.split()[0], "connector")]
    assert hides == []


@pytest.mark.xdist_group("faulty 0.36.0")
@pytest.mark.parametrize("lags", [pytest.param(False, marks=pytest.mark.nightly), True])
def test_a_shutdown_that_spins_blames_the_connector_and_hides_no_other_fault(faulty_workers, lags):
    episode = _stored_beside_a_queued_step(lags).with_config(max_model_len=31)
    *others, hang = play(faulty_workers, episode).violations
    assert [each.invariant for each in others] == ["content.target-kv"] * lags
    assert (hang.invariant, hang.culprit) == ("progress.call-returns", "connector")
    assert hang.message == "The call of shutdown spins and does not return."
