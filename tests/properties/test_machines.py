"""Hypothesis's state machines, on the reference, its mutants and real vLLM."""

import subprocess
import sys

import profiles
import pytest

from pagedcheck.execution.pool import Pool
from pagedcheck.properties.machines.rules import MACHINES
from pagedcheck.properties.machines.run import run_machine
from pagedcheck.properties.machines.search import search_with_machines
from pagedcheck.properties.machines.tasks import MachineTask
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.known import read_known, still_open
from pagedcheck.properties.target import Target
from pagedcheck.reference.backend import FEATURES_RUN, ReferenceBackend
from pagedcheck.reference.mutants import MUTANTS
from pagedcheck.spec.errors import Unsupported

REACHED = {"node": "preemption", "pair": "P/D transfer", "block-manager": "eviction"}


def task_for(machine, examples, known=()):
    seed, database = 0, None
    if nightly := profiles.nightly:
        examples, seed = examples * nightly.effort, nightly.seed
        database = nightly.folder / "pagedcheck" / machine
    return MachineTask(machine, FEATURES_RUN, examples, str(seed), known, database=database)


@pytest.fixture(autouse=True)
def little_shrinking(monkeypatch):
    monkeypatch.setattr("pagedcheck.properties.machines.run.SHRINK_TRIES", 10)


def run(mutant, machine, examples=60, **fields):
    features = MUTANTS[mutant].features
    task = MachineTask(machine, features, examples, **{"seed": "0", "fail_fast": True} | fields)
    return run_machine(Runner(Target(mutant=mutant)), task)


@pytest.mark.parametrize("machine", MACHINES)
def test_the_reference_keeps_every_invariant(machine):
    result = run_machine(Runner(Target()), task_for(machine, 30))
    assert (result.findings, result.problem) == ([], None)
    assert result.batch.situations[""][REACHED[machine]]


@pytest.mark.parametrize("machine", MACHINES)
def test_0_36_has_nothing_outside_its_known_defects(machine, vllm, root):
    pool, traces = vllm("0.36.0"), read_known(root / "counterexamples")
    simulated = {
        p: t for p, t in traces.items() if not (t.config.runner or t.config.has_real_workers)
    }
    known = tuple(entry.finding.cause for entry in still_open(pool, simulated))
    result = pool.submit(run_machine, task_for(machine, 20, known)).result()
    assert (result.findings, result.problem) == ([], None)
    assert result.batch.situations[""][REACHED[machine]]


@pytest.mark.parametrize(
    ("machine", "mutant"),
    [("pair", "offers-in-reverse"), ("block-manager", "hit-takes-no-reference")],
)
def test_it_catches_a_mutant_unless_that_is_known(machine, mutant):
    [finding] = run(mutant, machine).findings
    assert Runner(Target()).violations(finding.scenario) == []
    assert finding.scenario.config.scripted == (machine == "block-manager")
    again = run(mutant, machine, 10, known=(finding.cause,))
    assert finding.cause not in [each.cause for each in again.findings]


def test_a_kept_failure_is_tried_first(tmp_path):
    mutant = "hit-takes-no-reference"
    [found] = run(mutant, "node", database=tmp_path).findings
    assert run(mutant, "node", 1, seed="1").findings == []
    [again] = run(mutant, "node", 1, seed="1", database=tmp_path).findings
    assert again.cause == found.cause


def test_a_failure_prints_a_program_that_fails_and_saves_a_trace(cli, tmp_path):
    options = "--mutant", "admits-one-too-many", "--features", "priority", "--fail-fast"
    ran = cli("check", "--strategy", "hypothesis", *options, "--jobs", 1, "--json")
    [finding] = ran.json["findings"]
    assert (ran.status, finding["invariant"]) == (1, "step.rows-available")
    assert cli("replay", finding["trace"], *options[:2]).status == 1
    pasted = subprocess.run(
        [sys.executable, "-c", finding["program"]], cwd=tmp_path, capture_output=True, text=True
    )
    assert "step.rows-available: " in pasted.stderr.splitlines()[-1]
    exec(finding["program"].replace("'admits-one-too-many'", "None"), {})


def test_a_death_becomes_a_finding():
    with Pool(Target(mutant="dies-on-preemption")) as pool:
        result = search_with_machines(pool, Search(40, features=(), fail_fast=True), None, print)
    assert [each.violation.invariant for each in result.findings] == ["crash.process-survives"]


def test_a_target_that_refuses_every_example_has_run_nothing(monkeypatch):
    def refuse(*_):
        raise Unsupported("no")

    monkeypatch.setattr(ReferenceBackend, "build", refuse)
    batch = run_machine(Runner(Target()), MachineTask("node", (), 2, "0")).batch
    assert batch.steps == 0 and batch.refusals["no"]
