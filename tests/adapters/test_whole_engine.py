"""vLLM's whole engine on a CPU: the feature `runner`, and the fixed checks on it."""

import os

import pytest
from faults import RUNNER_FAULTS
from scenarios import arrive, scenario

from pagedcheck.properties.engine_checks.cases import CASES, RunnerCase
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.kernel_runner import KernelRunner
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import run_campaign
from pagedcheck.properties.search.known import read_known
from pagedcheck.spec.scenario import Arrive, Scenario


@pytest.mark.parametrize("release", [pytest.param("0.35.0", marks=pytest.mark.nightly), "0.36.0"])
def test_the_real_runner_writes_the_slots_that_the_simulated_worker_writes(vllm, release):
    cases = [case for case in CASES if case.name in ("mamba, async", "eagle, async")]
    one_step = Scenario(CASES[0].scenario.config, (Arrive("a", (10,)),))
    cases.append(RunnerCase("alone", one_step, needs=("preemption",)))
    checks = vllm(release).submit(KernelRunner.check_engine, cases).result()
    mamba, eagle, unreached, *warm_ups = checks

    assert (mamba.result, eagle.result) == ("agrees", "agrees"), (mamba, eagle)
    assert mamba.fields["states"] > 5 and eagle.fields["slots"] > 100
    assert (unreached.result, unreached.detail) == ("not-checked", "Never reached: preemption.")
    assert [check.result for check in warm_ups] == ["agrees", "agrees"], warm_ups
    assert warm_ups[0].fields["overwritten_without_guard"]


@pytest.mark.nightly
def test_the_search_of_0_35_runs_the_whole_engine(vllm, root):
    features = ("runner", "prefix-cache", "chunked-prefill", "async", "lora")
    search = Search(40, features=features, known=read_known(root / "counterexamples"))
    result = run_campaign(vllm("0.35.0"), search)
    assert (result.findings, result.problem) == ([], None)
    assert "runner" not in result.coverage.not_checked


def test_a_release_that_it_cannot_run_says_so(vllm):
    pool = vllm("0.24.0")
    assert "runner" in pool.submit(Runner.lacks).result()
    refusal = pool.submit(Runner.play, scenario(arrive("a", 3)).with_config(runner=True)).result()
    assert isinstance(refusal, Exception)
    checks = pool.submit(KernelRunner.check_engine, CASES[:1]).result()
    assert {(check.result, check.fields["absent"]) for check in checks} == {("not-checked", True)}
    unnamed = run_campaign(pool, Search(20, features=("runner", "chunked-prefill")))
    assert "runner" in unnamed.coverage.not_checked


@pytest.mark.xdist_group("faulty 0.36.0")
@pytest.mark.parametrize(("features", "symptom"), RUNNER_FAULTS)
def test_a_fault_in_the_runner_is_caught(faulty_workers, features, symptom):
    plan = Plan(0, ("runner", "chunked-prefill", *features.split()))
    batches = (
        faulty_workers.submit(Runner.search, plan, range(i, i + 4)).result()
        for i in range(0, 80, 4)
    )
    seen = set()
    for batch in batches:
        seen |= {" ".join(each.cause.symptom).strip() for each in batch.witnesses}
        if symptom in seen:
            break
    assert symptom in seen


@pytest.mark.xdist_group("faulty 0.36.0")
@pytest.mark.parametrize(("context", "broken"), [(202, set()), (203, {"runner.drafts"})])
def test_a_drafter_must_attend_as_far_as_its_last_row(faulty_workers, context, broken):
    config = next(case for case in CASES if case.name == "dflash").scenario.config
    alone = Scenario(config, (arrive("a", 3, max_tokens=9, accepts=(2, 2)),))
    alone = alone.with_config(runner=True, max_model_len=context).on_nodes(num_blocks=20)
    outcome = faulty_workers.submit(Runner.play, alone).result()
    assert {violation.invariant for violation in outcome.violations} == broken


@pytest.mark.xdist_group("faulty 0.36.0")
def test_the_fixed_checks_can_fail(faulty_workers):
    cases = [case for case in CASES if case.name == "sliding window, async"]
    window, *warm_ups = faulty_workers.submit(KernelRunner.check_engine, cases).result()
    assert window.result == "differs"
    assert [check.result for check in warm_ups] == ["differs", "differs"], warm_ups
    assert "overwrote the live blocks" in warm_ups[0].detail


def test_cuda_without_a_gpu_could_not_check(cli):
    search = "check --vllm 0.36.0 --features runner --episodes 4 --jobs 1 --device cuda --json"
    ran = cli(*search.split(), env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert (ran.status, ran.json["verdict"]) == (3, "could-not-check")
    assert "--device cuda needs a GPU" in ran.err
