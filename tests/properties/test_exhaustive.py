"""Every order of events. The state counts are pinned, so that a change to merging is seen."""

import time
from types import SimpleNamespace

import pytest

from pagedcheck.adapters.planner import pins
from pagedcheck.properties.exhaustive import explore as exhaustive
from pagedcheck.properties.exhaustive.explore import explore
from pagedcheck.properties.exhaustive.scopes import built_in
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import MOVED, Unsupported
from pagedcheck.spec.scenario import Abort


def scope(name, requests=2):
    return built_in(requests, [name])[0]


@pytest.mark.parametrize(("name", "states"), [("async", 531), ("spec", 361), ("mamba", 306)])
def test_the_reference_holds_in_every_state(name, states):
    result = explore(Runner(Target()), scope(name))
    assert (result.states, result.problem, result.findings) == (states, None, [])
    assert {"preemption", "abort"} <= result.situations


@pytest.mark.parametrize(("name", "states"), [("async", 533), ("priority", 307)])
def test_vllm_holds_in_every_state(vllm, name, states):
    result = vllm("0.36.0").submit(explore, scope(name)).result()
    assert (result.states, result.problem, result.findings) == (states, None, [])


def test_it_finds_the_transfer_fault_of_0_24(vllm):
    result = vllm("0.24.0").submit(explore, scope("pd")._replace(max_states=40)).result()
    assert "transfer.counts-match" in {finding.violation.invariant for finding in result.findings}


def test_a_fault_that_needs_one_order_is_found_in_it():
    runner = Runner(Target(mutant="forgets-an-aborted-load"))
    [finding] = explore(runner, scope("connector", 1)).findings
    assert len(finding.scenario.events) == 2 and isinstance(finding.scenario.events[-1], Abort)


def test_a_late_refusal_keeps_what_was_found(monkeypatch):
    possible = exhaustive._possible

    def refusing(scope, world, events):
        if len(events) == 3:
            raise Unsupported("not this")
        return possible(scope, world, events)

    monkeypatch.setattr(exhaustive, "_possible", refusing)
    result = explore(Runner(Target(mutant="forgets-an-aborted-load")), scope("connector", 1))
    assert (result.problem, len(result.findings)) == ("not this", 1)


def test_what_the_adapter_loses_midway_is_told_as_drift(monkeypatch):
    monkeypatch.setattr(exhaustive, "_possible", lambda *_: pins.parse(None))
    assert explore(Runner(Target()), scope("async")).problem.startswith(MOVED)


@pytest.mark.nightly
def test_merging_loses_no_behaviour(monkeypatch):
    def behaviours():
        """What each history comes to, by the simulator's own record and not by fingerprints."""
        seen, drain = set(), exhaustive.World.drain

        def note(world):
            books = world.main.ledger.requests.values()
            seen.add(repr([(t.name, t.tables, t.emitted, t.end, t.finished) for t in books]))
            drain(world)

        with monkeypatch.context() as patch:
            patch.setattr(exhaustive.World, "drain", note)
            return explore(Runner(Target()), scope("async")).states, seen

    merged_states, merged = behaviours()
    monkeypatch.setattr(exhaustive.Fingerprints, "of", lambda *_: object())
    all_states, unmerged = behaviours()
    assert merged == unmerged and merged_states < all_states


def test_the_command_prints_its_bounds_and_does_not_pass_an_unfinished_scope(cli):
    ran = cli("exhaust", "--scope", "priority")
    assert ran.status == 0 and "307 states" in ran.out and "requests 2, aborts 1" in ran.out
    ran = cli("exhaust", "--scope", "priority", "--max-states", 10, "--json")
    assert (ran.status, ran.json["scopes"][0]["result"]) == (3, "not-checked")
    assert cli("exhaust", "--scope", "priorities").status == 2


@pytest.mark.parametrize("fields", [{"rank": 1}, {"score": 0.5}])
def test_no_field_of_a_users_scheduler_merges_two_states(fields):
    def scheduler(**changed):
        return SimpleNamespace(**{"rank": 0, "score": 0.25, "seen_at": time.time()} | changed)

    fingerprints = exhaustive.Fingerprints(scheduler(), scheduler())
    first, same, other = map(fingerprints.of, (scheduler(), scheduler(), scheduler(**fields)))
    assert first == same != other
