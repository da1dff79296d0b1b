"""The reference keeps every invariant, and decides as the rules say."""

import profiles
import pytest
from hypothesis import HealthCheck, given
from scenarios import arrive, node, scenario, text

from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.machines.strategies import scenarios
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.properties.target import Target
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.simulator.decisions import DecisionLog
from pagedcheck.simulator.world import play
from pagedcheck.spec.config import CacheGroup, ConnectorConfig
from pagedcheck.spec.features import FEATURES, features_of
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.scenario import Abort, Arrive, Tick

MAMBA = (CacheGroup("full", 4), CacheGroup("mamba", 4))


def chunks(case, request, on="main"):
    """The start, tokens and drafts of each of a request's steps. A load has -1 drafts."""
    assert first_problem(case) is None
    outcome = play(case, ReferenceBackend(), [DecisionLog])
    assert outcome.violations == []
    steps = [decision for decision in outcome.decisions if decision.node == on]
    return [chunk[1:] for step in steps for chunk in step.chunks if chunk[0] == request]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.nightly)])
def test_the_search_finds_nothing_and_reaches_every_feature(seed):
    coverage = Coverage(None, ReferenceBackend().lacks)
    coverage.total.add(batch := Runner(Target()).search(Plan(seed, coverage.features), range(1000)))
    assert batch.witnesses == []
    assert coverage.shortfall is None


@profiles.examples(60, suppress_health_check=list(HealthCheck))
@given(scenarios())
def test_hypothesis_draws_only_legal_scenarios(case):
    assert first_problem(case) is None


def test_a_campaign_draws_only_legal_scenarios():
    plan = Plan(5, FEATURES)
    assert {first_problem(plan.episode(index)) for index in range(1500)} == {None}


@pytest.mark.parametrize("features", [FEATURES, ("prefix-cache", "spec", "pd")])
def test_variations_of_variations_stay_legal_short_and_within_the_features(features):
    plan = Plan(5, features)
    for first in range(0, 600, 20):
        case = plan.episode(first)
        for index in range(first, first + 20):
            case = plan.episode(index, parent=case)
            assert first_problem(case) is None
            assert set(features_of(case)) <= set(features)
            assert len(case.events) <= 130


def test_a_prompt_is_cut_to_the_budget():
    case = scenario(arrive("a", 10, max_tokens=2), main=node(token_budget=4, chunked_prefill=True))
    assert chunks(case, "a") == [(0, 4, 0), (4, 4, 0), (8, 2, 0), (10, 1, 0)]


def test_the_lowest_priority_is_preempted_and_recomputes():
    low, high = arrive("low", 16, max_tokens=3, priority=1), arrive("high", 16, max_tokens=3)
    case = scenario(low, high, main=node(num_blocks=9, priority=True))
    assert chunks(case, "high") == [(0, 16, 0), (16, 1, 0), (17, 1, 0)]
    assert chunks(case, "low") == [(0, 16, 0), (0, 17, 0), (17, 1, 0)]


@pytest.mark.parametrize(("ninth_token", "hit"), [(text(9)[-1], 8), (1, 4)])
def test_a_hit_needs_the_lookahead_token_to_match(ninth_token, hit):
    sibling = Arrive("b", (*text(8), ninth_token, 2))
    main = node(prefix_cache=True, num_drafts=1)
    case = scenario(arrive("a", 10), Tick(), sibling, main=main, drafter="eagle")
    assert chunks(case, "b")[0][0] == hit


def test_a_new_decode_is_padded_and_advances_by_one():
    main = node(prefix_cache=True, num_drafts=3)
    resend = arrive("b", 5, max_tokens=2, accepts=(3,))
    case = scenario(arrive("a", 5), Tick(), resend, main=main, drafter="ngram")
    assert chunks(case, "b") == [(4, 4, 3), (5, 4, 3)]


def test_short_ngram_drafts_are_not_padded():
    request = arrive("a", 3, max_tokens=3, proposes=(1, 0))
    case = scenario(request, main=node(num_drafts=3), drafter="ngram")
    assert chunks(case, "a") == [(0, 3, 0), (3, 2, 1), (4, 1, 0)]


def test_an_abort_keeps_in_the_cache_what_a_stop_keeps():
    def hit_after(*events):
        main = node(prefix_cache=True, num_drafts=1)
        return chunks(scenario(*events, arrive("b", 6), main=main, drafter="eagle"), "b")[0][0]

    stopped = hit_after(arrive("a", 4), Tick())
    aborted = hit_after(arrive("a", 4, max_tokens=9), Tick(), Abort("a"))
    assert stopped == aborted == 4


def test_a_mamba_prompt_stops_at_its_checkpoint():
    main = node(prefix_cache=True, chunked_prefill=True)
    case = scenario(arrive("a", 10), Tick(2), arrive("b", 10), main=main, groups=MAMBA)
    assert chunks(case, "a") == [(0, 8, 0), (8, 2, 0)]
    assert chunks(case, "b") == [(8, 2, 0)]


@pytest.mark.parametrize(("drafter", "handed_over"), [("eagle", 20), ("multi-module-mtp", 17)])
def test_the_prefill_node_stops_short_of_a_deep_lookahead(drafter, handed_over):
    side = node(num_drafts=3)
    case = scenario(
        arrive("a", 20, disaggregated=True),
        main=side,
        prefill=side,
        drafter=drafter,
        connector=ConnectorConfig("nixl-pull"),
    )
    assert chunks(case, "a", on="prefill") == [(0, handed_over, 0)]
    assert chunks(case, "a")[0] == (0, handed_over, -1)


def test_a_full_load_leaves_one_token_to_compute():
    connector = ConnectorConfig("simulated", rounding="up")
    case = scenario(arrive("a", 7, external_tokens=5), connector=connector)
    assert chunks(case, "a") == [(0, 7, -1), (6, 1, 0)]


def test_a_session_keeps_its_local_chunk_while_a_step_of_its_last_turn_is_in_flight():
    session = Arrive("a", (10,), max_tokens=2, stop_at=0, turns=((2,),))
    groups, main = (CacheGroup("chunked-local", 2, 2),), node(async_steps=1, num_drafts=1)
    episode = scenario(session, groups=groups, main=main, drafter="ngram")
    assert Runner(Target()).violations(episode) == []
