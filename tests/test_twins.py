"""Every check can fail: the blind search catches each broken twin."""

import re

import pytest
from faults import VLLM_FAULTS

from pagedcheck.properties.budget import Search
from pagedcheck.properties.campaign import run_campaign
from pagedcheck.properties.isolation import DEATH, HANG
from pagedcheck.properties.machine import find_violation
from pagedcheck.properties.plan import Plan
from pagedcheck.properties.pool import Pool
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.reference.twins import TWINS
from pagedcheck.spec.invariants import CATALOGUE

LETHAL = [name for name, twin in TWINS.items() if twin.breaks in (HANG, DEATH)]


@pytest.mark.parametrize("name", [name for name in TWINS if name not in LETHAL])
def test_the_search_catches(name):
    twin, runner = TWINS[name], Runner(Target(twin=name))
    plan = Plan(0, twin.features)
    witnesses = (w for i in range(3000) for w in runner.search(plan, range(i, i + 1)).witnesses)
    witness = next(w for w in witnesses if w.cause.symptom[0] == twin.breaks)

    finding = runner.shrink(witness.scenario, witness.cause.symptom)
    assert len(finding.scenario.events) <= 10
    assert Runner(Target()).violations(finding.scenario) == []


@pytest.mark.parametrize("name", LETHAL)
def test_a_hang_or_a_death_becomes_a_shrunk_finding(name):
    with Pool(Target(twin=name)) as pool:
        result = run_campaign(pool, Search(40, features=(), fail_fast=True))
    [finding] = [f for f in result.findings if f.violation.invariant == TWINS[name].breaks]
    assert len(finding.scenario.events) <= 4


def test_the_state_machine_catches_a_twin_unless_it_is_known():
    twin = TWINS["admits-one-too-many"]
    finding = find_violation(twin.backend, (), (), examples=200, seed=0)
    assert finding.violation.invariant == twin.breaks
    known = Runner(Target(twin="admits-one-too-many")).shrink(
        finding.scenario, finding.violation.symptom
    )
    assert find_violation(twin.backend, (), (), 50, 0, known=[known.cause]) is None


def test_every_invariant_has_a_twin_or_a_fault_in_vllm():
    faults = {symptom.split()[0] for _, symptom in VLLM_FAULTS}
    assert {twin.breaks for twin in TWINS.values()} | faults == set(CATALOGUE)


def test_the_docs_list_every_invariant(root):
    page = (root / "docs" / "invariants.md").read_text()
    assert set(re.findall(r"^\| `([\w.-]+)` \|", page, re.MULTILINE)) == set(CATALOGUE)


def test_the_table_of_rules_names_the_twins_of_each_rule(root):
    page, listed = (root / "docs" / "rules.md").read_text(), set()
    for rule, invariants, twins in re.findall(r"^\| ([A-E]\d+) \|.*\|(.*)\|(.*)\|$", page, re.M):
        names = re.findall("`(.*?)`", twins)
        assert {TWINS[name].breaks for name in names} == set(re.findall("`(.*?)`", invariants))
        listed |= {(rule, name) for name in names}
    assert listed == {(twin.rule, name) for name, twin in TWINS.items() if twin.rule}
