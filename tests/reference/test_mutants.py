"""Every check can fail: the blind search catches each mutant."""

import re
from functools import cache

import pytest
from faults import CONNECTOR_FAULTS, RUNNER_FAULTS, VLLM_FAULTS

from pagedcheck.execution.pool import Pool
from pagedcheck.proofs.symbolic.theorem import attempt, combine
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.isolation import DEATH, HANG
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import run_campaign
from pagedcheck.properties.search.proofs import theorems_about
from pagedcheck.properties.target import Target
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.reference.mutants import MUTANTS
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.features import features_of
from pagedcheck.spec.invariants import CATALOGUE

LETHAL = [name for name, mutant in MUTANTS.items() if mutant.breaks in (HANG, DEATH)]
SURVIVABLE = [name for name in MUTANTS if name not in LETHAL]


@cache
def witnesses_of(name):
    """Up to the batch that breaks the mutant's own invariant."""
    mutant, runner = MUTANTS[name], Runner(Target(mutant=name))
    witnesses = []
    for start in range(0, 3000, 20):
        witnesses += runner.search(Plan(0, mutant.features), range(start, start + 20)).witnesses
        if any(each.cause.symptom[0] == mutant.breaks for each in witnesses):
            return witnesses
    pytest.fail(f"the search misses {name}")


@pytest.mark.parametrize(
    "mutant",
    [n if n == "unclipped" else pytest.param(n, marks=pytest.mark.nightly) for n in SURVIVABLE],
)
def test_no_theorem_is_proved_of_a_mutant_that_breaks_it(mutant):
    theorems = {theorem.name: theorem for theorem in theorems_about(Target(mutant=mutant))}
    broken = {
        theorem.name
        for each in witnesses_of(mutant)
        if (theorem := theorems.get(each.cause.symptom[0]))
        and set(features_of(each.scenario)) <= set(theorem.features)
    }
    attempts = {}
    for name in sorted(broken):
        facts = theorems[name].facts
        for case in reversed(theorems[name].cases):  # Most faults show in the last ones.
            if id(case) not in attempts:
                attempts[id(case)] = attempt(case)
            if combine([attempts[id(case)]], facts).result != "proved":
                break
        else:
            pytest.fail(f"{name} is proved of {mutant}, which breaks it")


def test_each_invariant_that_has_a_theorem_has_a_mutant_within_its_scope():
    for theorem in theorems_about(Target()):
        within = (m for m in MUTANTS.values() if set(m.features) <= set(theorem.features or ()))
        assert theorem.name not in CATALOGUE or theorem.name in {mutant.breaks for mutant in within}


@pytest.mark.parametrize("name", SURVIVABLE)
def test_the_search_catches_it(name):
    mutant, runner = MUTANTS[name], Runner(Target(mutant=name))
    witness = next(each for each in witnesses_of(name) if each.cause.symptom[0] == mutant.breaks)
    finding = runner.shrink(witness.scenario, witness.cause.symptom)
    assert len(finding.scenario.events) <= 10
    sound = Runner(Target()).play(finding.scenario)
    if type(mutant.backend) is not ReferenceBackend:
        assert isinstance(sound, Unsupported)  # Its fault is to start what the reference refuses.
    else:
        assert sound.violations == []


@pytest.mark.parametrize("name", LETHAL)
def test_a_hang_or_a_death_becomes_a_shrunk_finding(name):
    with Pool(Target(mutant=name)) as pool:
        result = run_campaign(pool, Search(40, features=(), fail_fast=True))
    [finding] = [f for f in result.findings if f.violation.invariant == MUTANTS[name].breaks]
    assert len(finding.scenario.events) <= 4


def test_every_invariant_has_a_mutant_or_a_fault_in_vllm():
    faults = {symptom.split()[0] for _, symptom in VLLM_FAULTS | RUNNER_FAULTS}
    faults |= {symptom.split()[0] for symptom in CONNECTOR_FAULTS}
    assert {mutant.breaks for mutant in MUTANTS.values()} | faults == set(CATALOGUE)


def test_the_table_of_rules_names_the_mutants_of_each_rule(root):
    page, listed = (root / "docs" / "rules.md").read_text(), set()
    for rule, invariants, mutants in re.findall(r"^\| ([A-E]\d+) \|.*\|(.*)\|(.*)\|$", page, re.M):
        names = re.findall("`(.*?)`", mutants)
        assert {MUTANTS[name].breaks for name in names} == set(re.findall("`(.*?)`", invariants))
        listed |= {(rule, name) for name in names}
    assert listed == {(mutant.rule, name) for name, mutant in MUTANTS.items() if mutant.rule}
