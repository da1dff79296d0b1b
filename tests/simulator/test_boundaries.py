"""The worker does what it is told, the oracle knows only the scenario, and invariants only read."""

import sysconfig
from unittest.mock import Mock

import pytest
from msgspec.structs import replace
from scenarios import arrive, node, scenario

from pagedcheck import Invariant
from pagedcheck.adapters.crashes import under_test
from pagedcheck.properties.exhaustive.fingerprint import Fingerprints
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.reference.backend import FEATURES_RUN, ReferenceBackend
from pagedcheck.reference.worker.connector import ConnectorWorker
from pagedcheck.simulator.world import World, play
from pagedcheck.spec.config import ConnectorConfig
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.worker import Feed
from pagedcheck.spec.oracle import CORRUPT_TOKEN, Oracle, TokenSequence
from pagedcheck.spec.protocols.engine import EngineCrash, Step, Work
from pagedcheck.spec.protocols.transfers import Fetch, HandedOver
from pagedcheck.spec.scenario import Tick

BACKEND = ReferenceBackend()


@pytest.mark.parametrize(("fed", "num_right"), [([10, 11, 12, 13], 4), ([10, 11, 3, 13], 2)])
def test_a_stamp_comes_from_what_was_fed(fed, num_right):
    config = scenario().config
    expected = TokenSequence(Oracle(config), arrive("a", 4), "local")
    worker = BACKEND.worker(BACKEND.build(Layout(config, "main"), None), Mock())
    worker.submit(Step([Work("a", 0, 4, 0, [[1]], fed)]), [expected])
    worker.run()
    is_right = [a == b for a, b in zip(worker.memory.stamps(1, 0), expected.stamps, strict=False)]
    assert is_right == [True] * num_right + [False] * (4 - num_right)


def test_a_request_that_shares_a_failed_load_rewinds_once_the_scheduler_knows():
    config, host = scenario(connector=ConnectorConfig("simulated")).config, Mock()
    oracle = Oracle(config)
    a, b = (TokenSequence(oracle, arrive(name, 5, max_tokens=3), "local") for name in "ab")
    host.stored_kv.return_value, host.load_failure.return_value = a.stamps, "first-block"
    worker = BACKEND.worker(BACKEND.build(Layout(config, "main"), None), host)
    load = Fetch("a", [[1, 2]], 0, 4, sync=True)
    worker.submit(Step([Work("a", 4, 1, 0, [[1, 2]], a.tokens[:5])], transfers=[load]), [a])
    worker.submit(Step([Work("b", 4, 1, 0, [[1, 3]], b.tokens[:5])]), [b])
    assert worker.run().invalid_blocks == [1]
    worker.submit(Step([Work("b", 0, 1, 0, None)]), [b])
    assert worker.run().sampled == {"b": [CORRUPT_TOKEN]}
    worker.run()
    host.feed.assert_called_with([Feed(start=0, known=5, computed=1)])


def test_an_episode_goes_the_same_way_without_the_invariants(monkeypatch):
    def final_state(case, invariants=None):
        with monkeypatch.context() as patch:
            if invariants is not None:
                patch.setattr("pagedcheck.simulator.world.INVARIANTS", invariants)
            world = World(case.config, BACKEND)
        for event in case.events:
            world.apply(event)
        ledgers = [each.ledger for each in world.nodes.values()]
        books = [(ledger.requests, ledger.holders, ledger.rows, ledger.media) for ledger in ledgers]
        memories = [
            [(b.target, b.draft) for b in n.worker.memory.blocks] for n in world.nodes.values()
        ]
        return Fingerprints((), ()).of((books, memories))

    plan, compared = Plan(0, FEATURES_RUN), 0
    for case in map(plan.episode, range(40)):
        try:
            assert final_state(case) == final_state(case, ())
            compared += 1
        except Unsupported:
            continue
    assert compared > 25


def test_a_failed_sync_load_excuses_only_the_requests_that_had_its_blocks():
    case = scenario(
        arrive("loads", 9, external_tokens=8, load_failure="first-block", max_tokens=3),
        arrive("apart", 9, salt="x", max_tokens=3),
        Tick(),
        arrive("later", 9, max_tokens=3),
        main=node(prefix_cache=True),
        connector=ConnectorConfig("simulated", sync_loads=True, recompute_failures=True),
    )
    excused = {}

    class Books(Invariant):
        def on_idle(self):
            excused.update({n: each.may_be_wound_back for n, each in self.ledger.requests.items()})

    assert play(case, BACKEND, [Books]).violations == []
    assert excused == {"loads": True, "apart": False, "later": False}


def test_a_users_invariant_keeps_the_names_that_it_uses_for_itself():
    class Mine(Invariant):
        name, memory, config = "mine.names", [], None

        def __init__(self):
            self.ledger, self.node, self.is_first = {}, None, True

        def report(self):
            return f"{self.memory} {self.ledger} {self.config.max_model_len}"

        def on_chunk(self):
            raise AssertionError("A method of the user's own is no hook.")

        applies_to = on_chunk

        def on_idle(self):
            assert self.node.max_requests
            self.fail(self.report())

    [violation] = play(scenario(arrive("a", 1)), BACKEND, [Mine]).violations
    assert (violation.invariant, violation.message) == ("mine.names", "[] {} 32")


@pytest.mark.parametrize(
    ("message", "own_ledger", "about"),
    [("'b' overtakes 'a'.", False, "b"), ("It is a bug.", False, ""), ("'a' waits.", True, "")],
)
def test_a_violation_is_about_the_first_request_that_it_names(message, own_ledger, about):
    class Complains(Invariant):
        name = "mine.complains"

        def __init__(self):
            if own_ledger:
                self.ledger = []

        def on_idle(self):
            self.report(message)

    [violation] = play(scenario(arrive("a", 2), arrive("b", 2)), BACKEND, [Complains]).violations
    assert violation.request == about


def test_a_connector_that_is_handed_no_list_for_a_group_is_a_finding():
    class Forgetful(ReferenceBackend):
        def build(self, layout, connector):
            engine = super().build(layout, connector)
            take = engine.take_connector_calls
            engine.take_connector_calls = lambda: [
                HandedOver(call.request, [], call.kept) if isinstance(call, HandedOver) else call
                for call in take()
            ]
            return engine

    episode = scenario(arrive("a", 5), connector=ConnectorConfig("simulated"))
    [violation] = play(episode, Forgetful()).violations
    assert violation.symptom == ("transfer.clipped-covers-computed", "not one a group")


def test_a_pull_that_lists_no_group_is_a_finding(monkeypatch):
    pull = ConnectorWorker._pull
    monkeypatch.setattr(
        ConnectorWorker, "_pull", lambda *given: pull(*given[:2], replace(given[2], blocks=[]))
    )
    request = arrive("a", 5, disaggregated=True)
    episode = scenario(request, prefill=node(), connector=ConnectorConfig("nixl-pull"))
    [violation] = play(episode, BACKEND).violations
    assert violation.symptom == ("transfer.counts-match", "groups differ")


def test_a_crash_inside_an_installed_plugin_names_the_plugins_line():
    installed = {}
    file = f"{sysconfig.get_path('purelib')}/plugin.py"
    exec(compile("def schedule():\n    return [][0]", file, "exec"), installed)
    with pytest.raises(EngineCrash) as crash:
        under_test("schedule", installed["schedule"])
    assert crash.value.place == f"{file}:2"


def test_running_out_of_memory_is_not_the_schedulers_crash():
    with pytest.raises(MemoryError):
        under_test("schedule", lambda: bytearray(1 << 60))
