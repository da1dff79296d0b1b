"""What share of a change ran."""

import importlib.util
import sys
from types import SimpleNamespace

import pytest

from pagedcheck.properties.branches.watch import BranchWatch
from pagedcheck.properties.gate.changes import Change
from pagedcheck.properties.gate.reach import reach_of
from pagedcheck.properties.gate.tasks import loads_any
from pagedcheck.properties.generate.pairs import features_for
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.spec.features import FEATURES, features_of

FILE = "vllm/late.py"


@pytest.fixture
def change(tmp_path):
    def write(old, new):
        for name, text in (("base", old), ("head", new)):
            (tmp_path / name / "vllm").mkdir(parents=True)
            (tmp_path / name / FILE).write_text(text)
        return Change(tmp_path / "base", tmp_path / "head")

    return write


@pytest.fixture
def reach(change, monkeypatch):
    """Of a changed module that is imported after the watch began, and given to `use`."""

    def run(old, new, use):
        changed, watch = change(old, new), BranchWatch()
        file = changed.files[FILE]
        watch.watch({site.branch for site in file.sites})
        spec = importlib.util.spec_from_file_location("late", file.path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        monkeypatch.setitem(sys.modules, spec.name, module)
        assert watch.catch_up()
        use(module)
        return reach_of(changed, watch.take())

    return run


def test_changed_lines_are_those_with_code_and_those_beside_a_deletion(change):
    old = "import a\n\ndef f():\n    one()\n    two()\n    three()\n\ndef g():\n    four()\n"
    new = "import b\n\ndef f():\n    one()\n    three()\n\ndef g():\n    # why\n    five()\n"
    reach = reach_of(change(old, new), ())
    assert reach.unreached_lines == {FILE: ["4-5", "9"]}
    assert reach.words == "0% of the change ran (0 of 3 branches)."


@pytest.mark.parametrize(
    ("body", "branches"),
    [
        ("return 1 if x else 2", 3),
        ("return x and 1", 2),
        ("return [each + 1 for each in range(x)]", 2),
        ("if x: x = 1", 4),
    ],
)
def test_a_line_has_not_run_until_all_its_branches_have(reach, body, branches):
    seen = reach("def f(x):\n    pass\n", f"def f(x):\n    {body}\n", lambda module: module.f(0))
    assert (seen.num_branches, seen.unreached_lines) == (branches, {FILE: ["2"]})
    assert 0 < seen.num_reached < branches


def test_branches_are_seen_behind_decorators_and_keep_their_values(reach):
    source = (
        "import functools\n"
        "class A:\n"
        "    @staticmethod\n"
        "    @functools.cache\n"
        "    def f(x):\n"
        "        return 0 if x else ''\n"
    )
    values = []
    seen = reach("", source, lambda module: values.extend(map(module.A.f, (1, 0))))
    assert (values, seen.percent, seen.unreached_lines) == ([0, ""], 100, {})


def test_a_rename_is_read_from_the_change(change):
    changed = change("def f(a):\n    return a.size\n", "def f(a):\n    return a.length\n")
    assert (changed.new_name("size"), changed.new_name("a")) == ("length", None)


def test_no_file_is_called_unloaded_before_each_feature_has_met_each_real_worker():
    played = []
    runner = SimpleNamespace(play=lambda each, hasty: played.append(features_of(each)), pins=None)
    assert not loads_any(runner, Plan(0, FEATURES), [FILE])
    pairs = [{worker, name} for worker in ("runner", "connector-workers") for name in FEATURES]
    legal = [pair for pair in pairs if features_for(pair) is not None]
    assert len(legal) > 40
    assert [pair for pair in legal if not any(map(pair.issubset, played))] == []
