"""The theorems hold, each can fail, and a refutation replays."""

import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from released import json_keys
from rule_mutants import RULES, called_by, edits_of

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.cli.commands.prove import prove_all
from pagedcheck.execution.pool import Pool
from pagedcheck.proofs import arithmetic
from pagedcheck.proofs.edges import BLOCK_SIZES, USES, solve_edges
from pagedcheck.proofs.symbolic.theorem import prove
from pagedcheck.properties.gate.theorems import reprove
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.proofs import outlines, prove_on, theorems_about
from pagedcheck.properties.target import Target
from pagedcheck.reference.backend import FEATURES_RUN
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.trace import load

THEOREMS = {theorem.name: theorem for theorem in theorems_about(Target())}
OF_RULES = [theorem.name for theorem in arithmetic.THEOREMS]
EQUIVALENT = {"if 0 < left <= read_ahead:"}  # At equality the chunk is cut by nothing.
BY_INDUCTION = {
    "max_claim": "return known + local if is_async else known - local - 1",
    "padding_fits": "return computed + 1 - num_drafts + 1 <= max_model_len",
    "computed_after_verify": "return computed - (drafts - (sampled - 0))",
    "output_limit": "return max(max_tokens, max_model_len - prompt_len)",
}
"""A theorem about one of these rules alone could only repeat its formula."""


def test_all_is_proved_of_the_reference_and_the_rest_is_named(cli):
    ran = cli("prove", "--jobs", 1, "--json")
    assert ran.status == 0 and ran.json.keys() >= json_keys.PROVE
    assert {t["name"]: t["result"] for t in ran.json["theorems"]} == dict.fromkeys(
        THEOREMS, "proved"
    )
    assert all(t.keys() >= json_keys.THEOREM and t["assumptions"] for t in ran.json["theorems"])
    assert "content.target-kv" in ran.json["not_proved"]


def test_a_refutation_comes_with_a_trace_that_replays(cli):
    ran = cli("prove", "--twin", "frees-before-the-send", "--jobs", 1, "--json")
    results = {theorem["name"]: theorem["result"] for theorem in ran.json["theorems"]}
    assert (ran.status, results["ownership.held"]) == (1, "refuted")
    assert results["hash.lookahead-known"] == "proved"
    path = next(f["trace"] for f in ran.json["findings"] if f["invariant"] == "ownership.held")
    assert cli("replay", path, "--mutant", "frees-before-the-send").status == 1
    assert Runner(Target()).violations(load(Path(path)).scenario) == []


def test_a_mutant_outside_the_theorems_does_not_pass(tmp_path, monkeypatch):
    monkeypatch.setattr("pagedcheck.cli.commands.prove.prove_on", lambda pool: ())
    with Pool(Target(mutant="admits-one-too-many")) as pool:
        report = prove_all(pool, tmp_path, lambda *_: None)
    assert report.verdict == "violated"
    assert ("Outside", "the search breaks step.rows-available, with no theorem") in report.remarks


# The rules

shares_proofs = pytest.mark.xdist_group("mutants")


@cache
def rules_of(name):
    codes = called_by(lambda: prove(THEOREMS[name]))
    return [rule for rule, function in RULES.items() if function.__code__ in codes]


def refutes(edit, name):
    cases = THEOREMS[name].cases[::-1]  # Most faults show in the last ones.
    with edit():
        return prove(THEOREMS[name]._replace(cases=cases)).result == "refuted"


@shares_proofs
@pytest.mark.parametrize("name", OF_RULES)
def test_an_edit_of_its_rule_refutes_it(name):
    assert any(refutes(edit, name) for rule in rules_of(name) for _, edit in edits_of(RULES[rule]))


@shares_proofs
@pytest.mark.parametrize("rule", [rule for rule in RULES if rule not in BY_INDUCTION])
def test_no_small_edit_of_a_rule_goes_unnoticed(rule):
    about = [name for name in OF_RULES if rule in rules_of(name)]
    edits = edits_of(RULES[rule])
    survivors = {text for text, edit in edits if not any(refutes(edit, name) for name in about)}
    assert survivors <= EQUIVALENT


@pytest.mark.parametrize("rule", BY_INDUCTION)
def test_the_induction_rests_on_the_other_rules(rule):
    assert refutes(dict(edits_of(RULES[rule]))[BY_INDUCTION[rule]], "step.within-context")


def test_the_reference_calls_every_rule(root):
    sources = [*(root / "reference").rglob("*.py"), root / "spec" / "config.py"]
    called = {name for path in sources for name in re.findall(r"rules\.(\w+)\(", path.read_text())}
    assert called == set(RULES)


# vLLM's own functions


@pytest.mark.parametrize("release", [pytest.param("0.35.0", marks=pytest.mark.nightly), "0.36.0"])
def test_vllm_is_proved(vllm, release, tmp_path):
    report = prove_all(vllm(release), tmp_path, print)
    assert report.verdict == "holds"
    assert len(report.checked) >= 30


def test_a_function_that_a_release_lacks_is_unknown_and_a_wrong_one_refuted(vllm):
    names = "vllm._reserve_prefill_lookahead", "vllm.check_stop"
    (_, missing), (_, wrong) = prove_on(vllm("0.25.0"), lambda theorem: theorem.name in names)
    assert missing.result == "unknown" and "_reserve_prefill_lookahead" in missing.detail
    assert wrong.result == "refuted"  # min_tokens hides the context limit.


def test_the_gate_proves_a_changed_function_again_and_searches_where_head_alone_fails(vllm):
    sites = [SimpleNamespace(function="check_stop")]
    change = SimpleNamespace(files={"utils.py": SimpleNamespace(sites=sites)})
    sound, wrong = vllm("0.36.0"), vllm("0.25.0")
    assert reprove(wrong, sound, change) == ([("Proved", "vllm.check_stop")], [])
    assert reprove(wrong, wrong, change) == ([], [])
    [(label, text)], to_search = reprove(sound, wrong, change)
    assert label == "Refuted" and text.startswith("vllm.check_stop") and len(to_search) == 1


@pytest.mark.nightly
def test_each_theorem_about_vllm_is_refuted_by_an_edit_of_its_function(root):
    script = root / "tests" / "proofs" / "edit_vllm.py"
    command = sys.executable, script, find_tree("0.36.0").root
    refuting = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert len(refuting) >= 30
    assert [name for name, edit in refuting.items() if edit is None] == []


# Edges


def test_every_rule_has_edges_at_production_sizes_and_they_feed_the_search():
    edges = solve_edges(0)
    assert {edge.rule for edge in edges} == set(USES) == set(RULES)
    assert {edge.block_size for edge in edges} == set(BLOCK_SIZES)
    ends = {
        (e.prompt_len + e.max_tokens + 1) % e.block_size for e in edges if e.rule == "blocks_for"
    }
    assert ends == {1, 2, 3}

    plan = Plan.with_edges(0, FEATURES_RUN)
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
    of_vllm = [theorem.name for theorem, _ in vllm("0.36.0").submit(outlines).result()]
    assert sorted(listed) == sorted([*THEOREMS, *of_vllm])
