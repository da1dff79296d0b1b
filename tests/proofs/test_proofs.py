"""The theorems hold, each can fail, and a refutation replays."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
from released import json_keys
from rule_mutants import RULES, mutants_of, rules_used_by

from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.cli.commands.prove import prove_all
from pagedcheck.execution.pool import Pool
from pagedcheck.proofs import arithmetic
from pagedcheck.proofs.edges import BLOCK_SIZES, USES, solve_edges
from pagedcheck.proofs.reference import induction
from pagedcheck.proofs.reference.life import System
from pagedcheck.proofs.reference.shadow import ShadowedEngine
from pagedcheck.proofs.symbolic.theorem import prove
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.properties.theorems import decide, theorems_about
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.reference.mutants import MUTANTS
from pagedcheck.simulator.world import play
from pagedcheck.spec import rules
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.features import FEATURES
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.trace import load

THEOREMS = theorems_about(Target())
ITS_FEATURES = tuple(name for name in FEATURES if name not in ReferenceBackend().lacks)
REFUTED_BY = {
    "transfer.counts-match": "unclipped",
    "transfer.clipped-covers-computed": "load-reserves-draft-slots",
    "hash.lookahead-known": "hash-before-lookahead-is-known",
    "step.within-context": "drafts-past-the-context",
    "step.slots-reserved": "no-slots-for-the-drafter",
    "connector.claim-fits": "claims-whole-blocks",
    "ownership.held": "hit-takes-no-reference",
    "ownership.exclusive": "reused-block-stays-cached",
    "pool.conserved": "hit-takes-no-reference",
    "warm-up.round-trip": "no-restore-after-an-exception",
    "content.warm-up": "unguarded-warm-up",
}
BY_COMMAND = "transfer.counts-match"  # The test of `prove --mutant` refutes this one.
EQUIVALENT = {"if 0 < left <= read_ahead:"}  # At equality the chunk is cut by nothing.


@pytest.mark.parametrize("name", THEOREMS)
def test_it_is_proved(name):
    proof = prove(THEOREMS[name])
    assert (proof.result, proof.detail) == ("proved", "")
    assert proof.assumptions


@pytest.mark.parametrize("name", [n for n in THEOREMS if n in REFUTED_BY and n != BY_COMMAND])
def test_a_mutant_refutes_it(name):
    theorem, finding = decide(Target(mutant=REFUTED_BY[name]), name)
    assert theorem.result == "refuted"
    if name in induction.INVARIANTS:
        assert finding.violation.invariant == name
        assert Runner(Target()).violations(finding.scenario) == []


shares_proofs = pytest.mark.xdist_group("mutants")


@cache
def rules_of(name):
    return rules_used_by(lambda: prove(THEOREMS[name]))


def refutes(mutant, name):
    with mutant:
        return prove(THEOREMS[name]).result == "refuted"


@shares_proofs
@pytest.mark.parametrize("name", [name for name in THEOREMS if name not in REFUTED_BY])
def test_an_edit_of_its_rule_refutes_it(name):
    assert any(refutes(mutant, name) for rule in rules_of(name) for _, mutant in mutants_of(rule))


@shares_proofs
@pytest.mark.parametrize("rule", RULES)
def test_no_small_edit_of_a_rule_goes_unnoticed(rule):
    about = [theorem.name for theorem in arithmetic.THEOREMS if rule in rules_of(theorem.name)]
    survivors = {text for text, m in mutants_of(rule) if not any(refutes(m, n) for n in about)}
    assert survivors <= EQUIVALENT


def test_an_edit_of_a_rule_refutes_an_invariant_with_a_trace(monkeypatch):
    monkeypatch.setattr(rules, "computed_after_verify", lambda c, drafts, kept: c - drafts + kept)
    theorem, finding = decide(Target(), "transfer.counts-match")
    assert theorem.detail == "after start, admit, chunk, verify, forward, admit, load"
    assert (theorem.result, finding.violation.signature) == ("refuted", "prefill lists more")


def test_a_failed_induction_alone_refutes_nothing(monkeypatch):
    unsupported = induction.InductiveClaim(induction.clipped_covers_computed)
    monkeypatch.setitem(induction.INVARIANTS, "transfer.clipped-covers-computed", unsupported)
    monkeypatch.setattr("pagedcheck.proofs.reference.bounded.MAX_STEPS", 3)
    target = Target(logs_decisions=True)  # Not the cached one.
    theorem, finding = decide(target, "transfer.clipped-covers-computed")
    assert (theorem.result, finding) == ("unknown", None)
    assert re.match(f"the induction fails at ({'|'.join(System.TRANSITIONS)}), ", theorem.detail)


def test_the_trace_from_the_unclipped_mutant_fails_on_0_24_and_passes_on_0_25(cli, vllm):
    ran = cli("prove", "--mutant", REFUTED_BY[BY_COMMAND], "--jobs", 1, "--json")
    assert ran.status == 1 and ran.json.keys() >= json_keys.PROVE
    assert all(theorem.keys() >= json_keys.THEOREM for theorem in ran.json["theorems"])
    refuted = {t["name"] for t in ran.json["theorems"] if t["result"] != "proved"}
    assert refuted == {"transfer.counts-match", "transfer.clipped-covers-computed"}
    [path] = [f["trace"] for f in ran.json["findings"] if f["invariant"] == "transfer.counts-match"]
    scenario = load(Path(path)).scenario
    assert Runner(Target()).violations(scenario) == []
    broken = vllm("0.24.0").submit(Runner.violations, scenario).result()
    assert "transfer.counts-match" in {violation.invariant for violation in broken}
    assert vllm("0.25.0").submit(Runner.violations, scenario).result() == []


# vLLM's own functions


def test_vllm_0_35_is_proved(vllm, tmp_path):
    report = prove_all(vllm("0.35.0"), tmp_path, print)
    assert report.verdict == "holds"
    assert len(report.checked) >= 6


def test_a_function_that_a_release_lacks_is_unknown_and_a_wrong_one_refuted(vllm):
    def result(name):
        return vllm("0.25.0").submit(Runner.prove, name).result()[0]

    missing = result("vllm._reserve_prefill_lookahead")
    assert missing.result == "unknown" and "_reserve_prefill_lookahead" in missing.detail
    assert result("vllm.check_stop").result == "refuted"  # min_tokens hides the context limit.


def test_each_theorem_about_vllm_is_refuted_by_an_off_by_one(root, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    from edits import OFF_BY_ONE, edited_copy

    tree = Tree("edited", edited_copy(find_tree("0.35.0").root, OFF_BY_ONE, tmp_path))
    with Pool(Target(tree)) as pool:
        names = pool.submit(Runner.theorems).result()
        results = {name: pool.submit(Runner.prove, name).result()[0].result for name in names}
    assert results == dict.fromkeys(names, "refuted")


# The tie to the reference


def shadowed_episodes(engine_type, features, count):
    plan = Plan(0, features)
    for index in range(count):
        with suppress(Unsupported):
            yield play(plan.episode(index), ReferenceBackend(engine_type))


def test_the_reference_takes_every_transition_and_no_other(monkeypatch):
    taken = set()

    def spy(name, transition):
        return lambda *arguments: (taken.add(name), transition(*arguments))

    for name in System.TRANSITIONS:
        monkeypatch.setattr(System, name, spy(name, getattr(System, name)))
    assert not any(
        outcome.violations for outcome in shadowed_episodes(ShadowedEngine, ITS_FEATURES, 300)
    )
    assert taken == set(System.TRANSITIONS)


@pytest.mark.parametrize(
    "mutant", ["unclipped", "no-slots-for-the-drafter", "drafts-past-the-context"]
)
def test_a_step_outside_the_proved_system_is_noticed(mutant):
    strayed = type(
        "Strayed",
        (ShadowedEngine,),
        {"scheduler_type": MUTANTS[mutant].backend.engine_type.scheduler_type},
    )
    outcomes = shadowed_episodes(strayed, ("pd", "spec"), 200)
    assert any("OutsideTheProof" in v.message for outcome in outcomes for v in outcome.violations)


# Edges


def test_every_rule_has_edges_at_production_sizes_and_they_feed_the_search():
    edges = solve_edges(0)
    assert {edge.rule for edge in edges} == set(USES) == set(RULES)
    assert {edge.block_size for edge in edges} == set(BLOCK_SIZES)
    ends = {
        (e.prompt_len + e.max_tokens + 1) % e.block_size for e in edges if e.rule == "blocks_for"
    }
    assert ends == {1, 2, 3}

    plan = Plan.with_edges(0, ITS_FEATURES)
    large = [s for s in map(plan.episode, range(1200)) if s.config.groups[0].block_size >= 16]
    assert len(large) >= len(edges)
    assert {first_problem(scenario) for scenario in large} == {None}
    runner = Runner(Target())
    assert [violation for scenario in large for violation in runner.violations(scenario)] == []


def test_a_finding_at_production_sizes_shrinks_to_small_ones():
    runner, plan = Runner(Target(mutant="unclipped")), Plan.with_edges(0, ("pd", "spec"))
    large = (s for s in map(plan.episode, range(2000)) if s.config.groups[0].block_size >= 128)
    scenario, violation = next((s, v) for s in large for v in runner.violations(s))
    assert runner.shrink(scenario, violation.symptom).scenario.config.max_model_len <= 8


def test_the_docs_list_every_theorem(root, vllm):
    listed = re.findall(
        r"^\| `([a-z][\w-]*\.[\w.-]+)` \|", (root / "docs" / "proofs.md").read_text(), re.M
    )
    assert sorted(listed) == sorted([*THEOREMS, *vllm("0.35.0").submit(Runner.theorems).result()])
