"""The main job, on real releases. Few tests, since each release costs an import."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from faults import VLLM_FAULTS
from msgspec.structs import replace
from scenarios import arrive, node, scenario

from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.cli.commands import actions
from pagedcheck.cli.commands.diff import diff
from pagedcheck.cli.commands.gate import gate_scheduler
from pagedcheck.cli.commands.replays import read_traces
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import run_campaign
from pagedcheck.properties.search.known import read_known, still_open
from pagedcheck.properties.target import Target
from pagedcheck.spec.config import CacheGroup, ConnectorConfig
from pagedcheck.spec.scenario import Tick
from pagedcheck.spec.trace import load

PD = ("spec", "pd")


def transfer_findings(findings):
    return [f for f in findings if f.violation.invariant.startswith("transfer.")]


def test_both_faults_of_0_24_are_found_shrunk_and_gone_in_0_25(cli, vllm, tmp_path):
    search = "check --vllm 0.24.0 --features pd,spec --episodes 200 --jobs 1 --json --out out"
    ran = cli(*search.split())
    assert ran.status == 1
    found = [f for f in ran.json["findings"] if f["invariant"].startswith("transfer.")]
    assert {(f["invariant"], f["signature"]) for f in found} == {
        ("transfer.clipped-covers-computed", "too many at finish"),
        ("transfer.clipped-covers-computed", "too many to load into"),
        ("transfer.counts-match", "prefill lists more"),
        ("transfer.counts-match", "decode lists more"),
    }
    assert max(f["events"] for f in found) <= 10

    traces = read_traces([tmp_path / f["trace"] for f in found])
    assert actions.replay(vllm("0.24.0"), traces).passed == []
    assert actions.replay(vllm("0.25.0"), traces).passed == list(traces)
    batch = vllm("0.25.0").submit(Runner.search, Plan(0, PD), range(300)).result()
    assert not any(each.cause.symptom[0].startswith("transfer.") for each in batch.witnesses)
    assert batch.situations[""]["P/D transfer"] > 100


@pytest.mark.nightly
def test_the_gate_calls_them_new_one_way_and_fixed_the_other(vllm, tmp_path, monkeypatch):
    # So few episodes make two of the faults look rare, and each would cost a minute on base.
    for name in ("NEAR", "REMOTE"):
        monkeypatch.setattr(f"pagedcheck.properties.gate.findings.{name}", range(100))
    monkeypatch.setattr("pagedcheck.properties.gate.theorems.EPISODES", 20)

    def statuses(base, head):
        report = gate_scheduler(vllm(base), vllm(head), Search(200, features=PD), tmp_path, print)
        findings = [item.finding for item in report.items]
        return report.verdict, {
            (f.violation.invariant, f.status) for f in transfer_findings(findings)
        }

    faults = ("transfer.counts-match", "transfer.clipped-covers-computed")
    assert statuses("0.25.0", "0.24.0") == ("violated", {(name, "new") for name in faults})
    assert statuses("0.24.0", "0.25.0")[1] == {(name, "fixed") for name in faults}


@pytest.mark.nightly
def test_stale_draft_kv_is_found_before_lookahead_hashes_and_not_after(vllm):
    def broken(version):
        result = run_campaign(vllm(version), Search(400, features=("prefix-cache", "spec")))
        return {finding.violation.invariant for finding in result.findings}

    assert "content.draft-kv" in broken("0.32.0")
    assert "content.draft-kv" not in broken("0.33.0")


def test_0_36_has_nothing_outside_its_known_defects(vllm, root):
    known, pool = read_known(root / "counterexamples"), vllm("0.36.0")
    result = run_campaign(pool, Search(1000, known=known))
    assert ([each for each in result.findings if not each.defect], result.problem) == ([], None)
    assert list(result.coverage.not_checked) == ["warm-up"]
    assert len(result.known) >= 10


def test_rare_histories_that_are_sound_raise_no_alarm(vllm):
    traces = read_traces([Path(__file__).with_name("sound")])
    assert actions.replay(vllm("0.36.0"), traces).passed == list(traces)


@pytest.mark.parametrize(("prefill", "decode", "first_wrong"), [(4, 3, 12), (3, 4, 0)])
def test_only_a_prefill_node_with_fewer_mtp_modules_spoils_all_draft_kv(
    vllm, prefill, decode, first_wrong
):
    episode = scenario(
        arrive("a", 19, disaggregated=True),
        main=node(num_drafts=decode),
        prefill=node(num_drafts=prefill),
        groups=(CacheGroup("full", 6),),
        drafter="multi-module-mtp",
        connector=ConnectorConfig("nixl-pull"),
    )
    [violation] = vllm("0.36.0").submit(Runner.violations, episode).result()
    assert f"The drafter of 'a' reads position {first_wrong}," in violation.message


def test_the_reference_decides_as_0_36_does(vllm, tmp_path):
    features = (
        "prefix-cache chunked-prefill priority async spec pd sliding-window mamba partial-hits"
    )
    search = Search(200, features=tuple(features.split()))
    models = diff(vllm("0.36.0"), search, [], tmp_path, print).as_json()["models"]
    assert models.keys() == {"full attention", "windows", "Mamba"}
    for counts in models.values():
        assert counts["agreeing_steps"] / counts["steps"] >= 0.97
        assert counts["steps"] > 1_000


def test_diff_shows_the_first_step_that_differs_in_a_shrunk_trace(vllm, tmp_path):
    connector = ConnectorConfig("simulated", recompute_failures=True)
    failing = arrive("b", 14, max_tokens=3, external_tokens=14, load_failure="last-block")
    case = scenario(arrive("a", 3, salt="x"), Tick(2), failing, connector=connector)
    report = diff(vllm("0.36.0"), Search(1), [case], tmp_path, print)
    first = report.as_json()["first_difference"]
    assert (report.verdict, first["kind"]) == ("holds", "hit")
    assert first["reference"].startswith("runs 'a' from 0 to ") and "from 0" not in first["vllm"]
    assert len(load(Path(first["trace"])).events) == 1


@pytest.mark.parametrize(
    "release",
    [
        *("0.24.0", "0.25.0", "0.36.0"),
        *(pytest.param(each, marks=pytest.mark.nightly) for each in ("0.32.0", "0.33.0", "0.35.0")),
    ],
)
def test_each_counterexample_fails_and_passes_where_it_says(vllm, root, release):
    traces = read_known(root / "counterexamples").items()
    named = {path: t for path, t in traces if release in (*t.fails_on, *t.passes_on)}
    failing = {entry.path for entry in still_open(vllm(release), named)}
    assert named and failing == {path for path, t in named.items() if release in t.fails_on}


def test_the_planner_groups_the_layers_of_a_scenario(vllm):
    def tables(*layers):
        episode = scenario(arrive("a", 9), groups=layers, main=node(num_blocks=64))
        outcome = vllm("0.36.0").submit(Runner.play, episode).result()
        assert outcome.violations == []
        places = [place for place, _ in outcome.decisions[0].named_blocks]
        return list(Counter(group for _, group, _ in places).values())

    full, window = CacheGroup("full", 4), CacheGroup("sliding-window", 4, 16)
    assert tables(full, full) == [3]
    assert tables(window, window, full) == [3, 3, 3]
    assert tables(full, replace(window, page=2)) == [2, 3]


def test_the_tree_says_which_pool_is_too_small(vllm):
    def outcome(num_blocks):
        episode = scenario(arrive("a", 31), main=node(num_blocks=num_blocks))
        return vllm("0.36.0").submit(Runner.play, episode).result()

    assert outcome(9).violations == []
    assert str(outcome(8)).startswith("vLLM refuses the configuration: To serve at least one")


def test_faults_in_the_features_that_only_vllm_runs_are_caught(faulty_tree, edits):
    """The reference lacks these features, so no mutant shows that their checks can fail."""
    plugins = Plugins(settings=("scheduler_config.stream_interval=7",))
    side_faults = [(f"async {feature}", symptom) for feature, symptom in edits.SIDE_FAULTS]
    with Pool(Target(faulty_tree, plugins)) as pool:
        for features, symptom in (*side_faults, *VLLM_FAULTS):
            plan = Plan(0, ("chunked-prefill", *features.split()))
            batches = (
                pool.submit(Runner.search, plan, range(i, i + 10)).result()
                for i in range(0, 300, 10)
            )
            found = (" ".join(w.cause.symptom).strip() for b in batches for w in b.witnesses)
            assert symptom in found, features


@pytest.mark.nightly
def test_each_open_defect_is_confirmed_with_vllm_alone(root, tmp_path, plain_environment):
    folder = root / "counterexamples"
    defects = {
        path.parent for path, trace in read_known(folder).items() if "0.36.0" in trace.fails_on
    }
    assert all((defect / "confirm.py").is_file() for defect in defects)
    scripts = [str(path) for defect in sorted(defects) for path in defect.glob("confirm*.py")]
    run_all = (
        "import gc, runpy, sys\n"
        "gc.set_threshold(100_000)\n"  # Or collections slow the import.
        "for script in sys.argv[1:]: runpy.run_path(script)\n"
        "assert 'pagedcheck' not in sys.modules"
    )
    env = plain_environment(find_tree("0.36.0").root, folder)
    done = subprocess.run(
        [sys.executable, "-c", run_all, *scripts],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]


def test_the_index_of_counterexamples_lists_each_folder(root):
    folder = root / "counterexamples"
    listed = re.findall(r"^\| \[[^]]*\]\(([\w-]+)/?\)", (folder / "README.md").read_text(), re.M)
    assert sorted(listed) == sorted({path.parent.name for path in folder.rglob("*.json")})
