"""The shipped list: `defects`, its patches, and findings that are recognised by them."""

import re
import shutil
import subprocess
from pathlib import Path

from msgspec.structs import replace

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.cli.commands import actions, defects
from pagedcheck.properties.cures import defect_behind
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.defects import SHIPPED, read_defects
from pagedcheck.properties.search.known import read_known, remedies_for, still_open
from pagedcheck.spec.scenario import Fault, Land, Tick
from pagedcheck.spec.trace import load, trace_paths

DEFECTS = read_defects(SHIPPED)
PARTS = ["Effect", "Trigger", "Cause", "Workaround", "Fix", "Confidence"]
PREEMPTION, SLOTS = "preempted-chunk-stays-cached", "encoder-decoder-cache-gains-slots"
IN_A_WORKER = "mooncake-loads-past-prefill-cut"
"""Its patch is in a worker half, and no scenario with real ones has unequal drafts."""


def test_each_open_defect_has_a_report_and_a_patch_or_a_reason():
    open_ones = {p.parent for p in trace_paths(SHIPPED) if "0.36.0" in load(p).fails_on}
    assert open_ones == {defect.folder for defect in DEFECTS}
    for defect in DEFECTS:
        parts = re.findall(r"^\*\*(\w+)\.\*\*", defect.report, re.M)
        assert parts[:6] == PARTS, defect.folder
        assert (defect.patch is None) == bool(defect.facts.unpatched), defect.folder
        assert defect.patch or defect.facts.harm != "wrong-output", defect.folder


def test_it_lists_searches_and_shows_one(cli):
    assert len(cli("defects", "--json").json["defects"]) == len(DEFECTS)
    found = [each["name"] for each in cli("defects", "PRIORITY", "hash", "--json").json["defects"]]
    assert PREEMPTION in found and SLOTS not in found
    assert "**Workaround.**" in cli("defects", SLOTS).out
    assert cli("defects", "no-such-word").status == cli("defects", "--diff").status == 2


def test_git_applies_the_diff_and_then_it_applies_no_more(cli, tmp_path):
    files = {edit.file for defect in DEFECTS if defect.patch for edit in defect.patch.edits}
    for file in {*files, "vllm/__init__.py"}:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(find_tree("0.36.0").root / file, tmp_path / file)
    ran = cli("defects", "--vllm", ".", "--diff")
    assert ran.status == 0 and "has changed" not in ran.err
    subprocess.run(["git", "apply"], input=ran.out, text=True, cwd=tmp_path, check=True)
    for file in files:
        compile((tmp_path / file).read_text(), file, "exec")
    again = cli("defects", SLOTS, "--vllm", ".", "--diff")
    assert (again.status, again.out) == (3, "") and "has changed" in again.err


def test_it_says_which_a_tree_has(vllm):
    chosen = defects.choose([PREEMPTION, "hybrid-lookup-past-last-hash"])
    new, old = (defects.listing(chosen, vllm(release)) for release in ("0.36.0", "0.24.0"))
    assert (new.verdict, [each.result for each in new.checked]) == ("violated", ["present"] * 2)
    assert old.checked[1].result != "present"


def test_each_patch_cures_its_defect_and_is_recognised_among_all(vllm):
    traces = {
        p.parent: (p, t) for p, t in read_known(Path("shipped")).items() if "0.36.0" in t.fails_on
    }
    pool = vllm("0.36.0")
    known = still_open(pool, dict(traces.values()))
    remedies = {remedy.defect: remedy for remedy in remedies_for(pool, known)}
    assert remedies.keys() == {d.folder.name for d in DEFECTS if d.patch and d.folder in traces}
    for finding, path in known:
        if path.parent.name != IN_A_WORKER and (own := remedies.get(path.parent.name)):
            assert pool.submit(defect_behind, finding, [own], False).result(), path
    [finding] = [each.finding for each in known if each.path.parent.name == PREEMPTION]
    unlike = [
        each._replace(symptoms=frozenset()) for each in (remedies[SLOTS], remedies[PREEMPTION])
    ]
    assert pool.submit(defect_behind, finding, unlike, True).result() == PREEMPTION
    assert pool.submit(defect_behind, finding, unlike[:1], True).result() is None


def test_a_patch_that_waits_on_both_nodes_after_each_fault_is_no_stall(vllm):
    path = SHIPPED / "push-load-never-times-out" / "lease-ran-out.json"
    trace, pool = load(path), vllm("0.36.0")
    events = (*trace.events, Land(), Tick(), *[Fault(kind="connection")] * 3)
    known = still_open(pool, {path: replace(trace, events=events)})
    [(finding, _)] = known
    remedies = remedies_for(pool, known)
    assert pool.submit(defect_behind, finding, remedies, False).result() == path.parent.name


def test_a_new_route_to_a_defect_is_known_by_its_patch(vllm, tmp_path):
    folder = shutil.copytree(SHIPPED / SLOTS, tmp_path / SLOTS)
    [path] = folder.glob("*.json")
    # The only route that is listed now needs priority scheduling.
    path.write_text(path.read_text().replace('"max_requests"', '"priority": true, "max_requests"'))

    def check():
        search = Search(20, features=("cross-attention",), known=read_known(folder))
        report = actions.check(vllm("0.36.0"), search, tmp_path, lambda *_: None)
        return {(each["status"], each["defect"]) for each in report.as_json()["findings"]}

    assert check() == {("known", SLOTS)}
    (folder / "patch.toml").unlink()
    assert check() == {("new", None)}
