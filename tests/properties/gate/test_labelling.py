"""The labels, on two scripted trees. Each breaks one invariant if certain requests arrive."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from pools import InProcess
from scenarios import arrive, node, scenario

from pagedcheck.adapters.trees.patches import Patch
from pagedcheck.properties.cures import Remedy, is_cured
from pagedcheck.properties.gate.findings import Findings
from pagedcheck.properties.gate.labelling import Labeller
from pagedcheck.properties.gate.side import Side
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.batch import Witness
from pagedcheck.properties.search.known import Known
from pagedcheck.properties.target import Target
from pagedcheck.simulator.journal import Entry, Line
from pagedcheck.simulator.world import Outcome
from pagedcheck.spec.errors import MOVED, REFUSES, Unsupported
from pagedcheck.spec.finding import Finding, Violation
from pagedcheck.spec.invariants.progress import CallReturns
from pagedcheck.spec.protocols.state_changes import Frame, StateChange
from pagedcheck.spec.scenario import Arrive
from pagedcheck.spec.trace import Trace

VIOLATION = Violation("content.cached", "attention", "Wrong.", blocks=(3,), moment=1)
SYMPTOM = VIOLATION.symptom
NEIGHBOURS = range(200)
TWO = scenario(arrive("a", 9), arrive("b", 9))


class Scripted(Runner):
    def __init__(self, fails, function, policy):
        super().__init__(Target())
        self.fails, self.function, self.policy = fails, function, policy

    def play(self, scenario, record=False, hasty=False):
        arrivals = sum(isinstance(event, Arrive) for event in scenario.events)
        stack = tuple(Frame("scheduler.py", 1, name) for name in self.function.split())
        return Outcome(
            [VIOLATION] if self.fails(arrivals, scenario.config.main) else [],
            journal=[Entry("main", "step 1", [Line("a", self.policy)])],
            state_changes=[(1, StateChange("main", "freed", "a", 3, stack))],
        )


def side(fails, function="preempt", policy="first come", unshared=()):
    return Side(InProcess(Scripted(fails, function, policy)), unshared)


def with_two(arrivals, _):
    return arrivals >= 2


def with_three(arrivals, _):
    return arrivals >= 3


def never(*_):
    return False


def label(head, base, trace=TWO):
    return Labeller(head, base).label(trace, SYMPTOM, NEIGHBOURS)


def test_a_defect_that_a_policy_has_moved_is_found_on_base():
    found = label(side(with_two, policy="last come"), side(with_three))
    assert found.elsewhere.life == found.failure.life == ("freed in preempt",)
    assert len(found.elsewhere.finding.scenario.events) >= 3


def test_a_like_symptom_is_no_evidence():
    found = label(side(with_two, "abort", policy="last come"), side(with_three))
    assert (found.elsewhere, found.num_searched) == (None, len(NEIGHBOURS))


def test_a_function_that_only_one_tree_has_is_no_other_cause():
    head = side(with_two, "helper preempt", policy="last come", unshared={"helper"})
    assert label(head, side(with_three)).elsewhere is not None


def test_where_the_trees_decide_alike_the_change_is_to_blame():
    base = side(with_three)
    found = label(side(with_two), base)
    assert (found.elsewhere, found.num_searched, base.pool.calls["failure_near"]) == (None, 0, 0)


def test_a_defect_that_needs_more_does_not_excuse_one_that_needs_less():
    base = side(lambda arrivals, node: arrivals >= 2 and node.prefix_cache)
    old = Finding(scenario(*TWO.events, main=node(prefix_cache=True)), VIOLATION)
    labeller = Labeller(side(with_two, policy="last come"), base, [Known(old, Path("old.json"))])
    assert labeller.label(TWO, SYMPTOM, NEIGHBOURS).elsewhere is None


def test_a_trace_is_shrunk_only_for_as_long_as_base_passes_it():
    head = side(lambda arrivals, _: arrivals >= 1)
    base = side(lambda arrivals, _: arrivals == 1)
    found = label(head, base, scenario(*(arrive(name, 9) for name in "abcd")))
    assert len(found.failure.finding.scenario.events) == 2


def statuses(findings):
    return [each.finding.status for each in findings.reported()]


WITNESS = Witness(0, Finding(TWO, VIOLATION).cause, TWO)


def test_what_both_trees_fail_exists_and_is_not_shrunk():
    findings = Findings(side(with_two), side(with_two))
    findings.add([WITNESS], 20, stop_at_first=False)
    assert [(f.status, f.scenario) for f, _, _ in findings.reported()] == [("existing", TWO)]


@pytest.mark.parametrize("violation", [VIOLATION, CallReturns.blocked()], ids=["fault", "block"])
def test_a_failure_that_does_not_repeat_is_no_pass(violation):
    findings = Findings(side(never), side(never))
    findings.add([Witness(0, Finding(TWO, violation).cause, TWO)], 20, stop_at_first=False)
    assert statuses(findings) == [] and "not deterministic" in findings.problem
    assert ("machine is overloaded" in findings.problem) == (violation is not VIOLATION)


@pytest.mark.parametrize(
    ("record", "base_fails", "status"),
    [
        ({}, never, "known"),
        ({"fails_on": ("1",), "passes_on": ("2",)}, never, "new"),
        ({"fails_on": ("1",), "passes_on": ("2",)}, with_three, "new"),
        ({"fails_on": ("1",)}, never, "new"),
        ({"fails_on": ("1",)}, with_three, "existing"),
    ],
)
def test_only_a_users_own_trace_accepts_its_finding(record, base_fails, status, monkeypatch):
    monkeypatch.setattr("pagedcheck.properties.gate.findings.REMOTE", NEIGHBOURS)
    findings = Findings(side(base_fails), side(with_two, policy="last come"))
    trace = replace(Trace.of(TWO, VIOLATION.invariant), **record)
    findings.add_known({Path("trace.json"): trace}, stop_at_first=False)
    assert statuses(findings) == [status]
    findings.add([WITNESS], 20, stop_at_first=False)
    assert statuses(findings) == [status]


def test_what_only_base_fails_is_fixed():
    findings = Findings(side(with_two), side(never))
    findings.add_fixed([WITNESS])
    assert statuses(findings) == ["fixed"]


@pytest.mark.parametrize(
    ("cures", "defect", "is_matched"),
    [({2, 3}, "listed", False), ({3}, None, False), (set(), None, True)],
)
def test_a_patch_decides_unless_it_does_not_cure_its_own_trace(
    monkeypatch, cures, defect, is_matched
):
    """`cures` has the numbers of arrivals for which it does."""
    remedy = Remedy("listed", Patch(()), frozenset([SYMPTOM]))
    monkeypatch.setattr("pagedcheck.properties.gate.remedies.remedies_for", lambda *_: [remedy])
    monkeypatch.setattr("pagedcheck.properties.gate.remedies.defect_of", lambda _: "listed")
    monkeypatch.setattr(
        "pagedcheck.properties.cures.is_cured", lambda _, trace, *__: len(trace.arrivals) in cures
    )
    known = Known(Finding(scenario(*TWO.events, arrive("c", 9)), VIOLATION), Path("listed"))
    labeller = Labeller(side(with_two, policy="last come"), side(with_three), [known])
    found = labeller.label(TWO, SYMPTOM, NEIGHBOURS)
    assert (found.defect, found.elsewhere is not None) == (defect, is_matched)


@pytest.mark.parametrize(
    ("patched", "is_cure"),
    [
        (Outcome([]), True),
        (Unsupported(f"{REFUSES}: no"), True),
        (Unsupported(f"{MOVED}: a name"), False),
        (Outcome([Violation("progress.call-returns", "", "")]), False),
        (Outcome([Violation("crash.no-exception", "", "")]), False),
    ],
)
def test_a_patch_that_only_ends_the_episode_sooner_is_no_cure(monkeypatch, patched, is_cure):
    monkeypatch.setattr("pagedcheck.properties.cures._patching", lambda *_: nullcontext())
    runner = SimpleNamespace(play=lambda _: patched)
    assert is_cured(runner, TWO, SYMPTOM[0], {SYMPTOM[0]}, []) == is_cure
