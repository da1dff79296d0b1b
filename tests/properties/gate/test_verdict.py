"""The order of the gate's work, on the reference and a mutant of it."""

import pytest
from pools import InProcess

from pagedcheck.properties.gate.changes import Change
from pagedcheck.properties.gate.reasons import reasons_for
from pagedcheck.properties.gate.verdict import Gate
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.target import Target
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.spec.errors import ASSERTS, Unsupported

FEATURES = ("prefix-cache", "chunked-prefill")
MUTANT = "revived-block-stays-listed"


@pytest.fixture
def gate_of(tmp_path, monkeypatch):
    # No neighbour fails on the sound reference, however many are tried.
    for name in ("NEAR", "REMOTE"):
        monkeypatch.setattr(f"pagedcheck.properties.gate.findings.{name}", range(40))
    for name in ("base", "head"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "plugin.py").write_text(f"NAME = {name!r}\n")

    def build(head, search, base=None, jobs=1, cache=None):
        base, head = (
            InProcess(base, tmp_path / "base", jobs),
            InProcess(head, tmp_path / "head", jobs),
        )
        change = Change(tmp_path / "base", tmp_path / "head", "")
        return Gate(base, head, change, search, cache=cache)

    return build


@pytest.fixture
def gate(gate_of):
    def run(*arguments, **options):
        built = gate_of(*arguments, **options)
        return built.run(lambda *_: None), built.base.pool.calls

    return run


def mutant():
    return Runner(Target(mutant=MUTANT))


def findings(result):
    return [each.finding for each in result.labelled]


def test_failing_fast_gives_the_first_label_and_never_searches_base(gate):
    fast, calls = gate(mutant(), Search(100, features=FEATURES, fail_fast=True))
    full, _ = gate(mutant(), Search(100, features=FEATURES))
    assert [finding.status for finding in findings(fast)] == ["new"]
    assert findings(fast) == findings(full)[:1]
    assert fast.coverage.total.episodes < full.coverage.total.episodes
    assert calls["search"] == 0


def test_the_result_is_the_same_at_any_jobs_cached_or_not(gate, tmp_path):
    search, cache = Search(100, features=FEATURES), tmp_path / "cache"
    cold, cold_calls = gate(None, search, mutant(), jobs=1, cache=cache)
    warm, warm_calls = gate(None, search, mutant(), jobs=3, cache=cache)
    assert (cold_calls["search"], warm_calls["search"]) == (5, 0)
    assert {finding.status for finding in findings(cold)} == {"fixed"}
    assert (findings(cold), cold.problem) == (findings(warm), warm.problem)

    [file] = cache.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    mended, calls = gate(None, search, mutant(), cache=cache)
    assert (findings(mended), calls["search"]) == (findings(cold), 5)


@pytest.mark.parametrize(
    ("crashes", "said"),
    [(False, "passes"), (True, "Base breaks crash.no-exception on this trace instead")],
)
def test_the_evidence_says_what_base_does_with_the_trace(gate_of, crashes, said):
    class Crashing(ReferenceEngine):
        def schedule(self):
            raise KeyError

    base = Runner(Target())
    if crashes:
        base.backend = ReferenceBackend(Crashing)
    gate = gate_of(mutant(), Search(20, features=FEATURES, fail_fast=True), base)
    result = gate.run(lambda *_: None)
    [new] = result.labelled
    reasons = reasons_for(new, gate.base, gate.head, gate.change, result.watched)
    assert new.finding.status == "new" and said in reasons[0]


def test_a_start_up_that_only_head_fails_is_no_pass(gate):
    def refusing(reason):
        class Picky(ReferenceBackend):
            def build(self, layout, connector):
                if layout.config.drafter == "eagle":
                    raise Unsupported(reason)
                return super().build(layout, connector)

        (head := Runner(Target())).backend = Picky()
        return gate(head, Search(80, features=("spec",)))[0]

    allowed = refusing("on purpose")
    assert (allowed.problem, allowed.remarks) == (
        None,
        [("Not checked", "only head refuses: on purpose")],
    )
    assert "does not start" in refusing(f"{ASSERTS}: k > 0").problem


def test_a_head_that_refuses_one_of_the_connectors_is_no_pass(gate):
    class Picky(ReferenceBackend):
        def build(self, layout, connector):
            if layout.config.connector and layout.config.connector.kind == "mooncake":
                raise Unsupported("on purpose")
            return super().build(layout, connector)

    (head := Runner(Target())).backend = Picky()
    result, _ = gate(head, Search(80, features=("pd",)))
    assert result.problem == "Base runs mooncake, and head never does: on purpose."
