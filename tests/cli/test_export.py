import ast
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import msgspec
import pytest
from msgspec.structs import replace
from scenarios import arrive, node, scenario

from pagedcheck.adapters.trees.releases import cache_dir, find_tree
from pagedcheck.cli.export import render as exporter
from pagedcheck.cli.export.bundle import helper_source
from pagedcheck.cli.export.render import render, write_test
from pagedcheck.spec.config import CacheGroup, Config, ConnectorConfig, NodeConfig
from pagedcheck.spec.errors import CouldNotCheck, UsageError
from pagedcheck.spec.scenario import Abort, Arrive, Scenario, Tick, WarmUp
from pagedcheck.spec.trace import Trace, load, trace_paths

FINISHES = "progress.finishes"
PLAIN = scenario(arrive("a", 3))
ABORTED = scenario(arrive("a", 3, max_tokens=9), Tick(), Abort("a"))
DRAFTING = NodeConfig(8, 4, 1, num_drafts=1)
HANDED_OVER = Scenario(
    Config(3, (CacheGroup("full", 2),), DRAFTING, DRAFTING, "dflash", ConnectorConfig("nixl-pull")),
    (Arrive("a", (3,), disaggregated=True),),
)
"""0.24.0 hands over a spare block, and the episode goes on."""
OVERRUN = Scenario(
    Config(2, (CacheGroup("full", 2),), NodeConfig(2, 2, 1)), (Arrive("a", (10,), 2, min_tokens=2),)
)
"""0.24.0 runs past the context limit, which ends the episode."""
REFUSED = scenario(arrive("a", 3), main=node(max_active_requests=1))
"""0.24.0 has no such switch."""

NOT_NEEDED = ("pagedcheck", "platformdirs", "typer", "rich", "hypothesis", "z3", "jinja2")
HIDE = f"import sys; sys.modules.update(dict.fromkeys({NOT_NEEDED}))"
UNDISTURBED = """
import os, subprocess, sys
import pytest

BEFORE = dict(os.environ, PYTEST_CURRENT_TEST="")

def test_this_process_is_undisturbed():
    assert dict(os.environ, PYTEST_CURRENT_TEST="") == BEFORE
    assert not {"vllm", "torch", "pagedcopy"} & sys.modules.keys()

def test_pagedcheck_is_not_here_nor_in_a_child():
    with pytest.raises(ImportError):
        import pagedcheck
    assert subprocess.run([sys.executable, "-c", "import pagedcheck"]).returncode
"""


@pytest.fixture(scope="module")
def helper():
    names = {}
    exec(helper_source(), names)
    return SimpleNamespace(**names)


@pytest.fixture
def run_exported(tmp_path, plain_environment):
    """Why each test fails, or None, where pagedcheck and its dependencies can't be imported."""

    def run(cases, root, files, site=HIDE):
        for name, text in {"site/sitecustomize.py": site, **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        for name, (played, invariant) in cases.items():
            write_test(tmp_path / "core" / f"test_{name}.py", Trace.of(played), invariant)
        assert len(list(tmp_path.glob("core/scheduler_sim_*"))) == 1
        env = plain_environment(tmp_path / "site", root)
        env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PAGEDCHECK_CACHE": str(cache_dir())}
        command = [sys.executable, "-m", "pytest", "core", "--junitxml=report.xml"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        print(done.stdout)
        results = {}
        for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase"):
            assert [child.tag for child in case] in ([], ["failure"])
            name = case.get("classname").rpartition("test_")[2]
            why = case[0].get("message").removeprefix("Failed: ") if len(case) else None
            results.setdefault(name, []).append(why and why.partition(":")[0])
        return results

    return run


def test_a_broken_release_fails_for_its_bug_and_for_what_cuts_an_episode_short(run_exported):
    cases = {
        "own": (HANDED_OVER, "transfer.counts-match"),
        "unrelated": (HANDED_OVER, FINISHES),
        "cut_short": (OVERRUN, "content.target-kv"),
        "refused": (REFUSED, FINISHES),
        "sound": (ABORTED, FINISHES),
    }
    assert run_exported(cases, find_tree("0.24.0").root, {"core/test_zz.py": UNDISTURBED}) == {
        "own": ["transfer.counts-match"],
        "unrelated": [None],
        "cut_short": ["output.stops-on-time"],
        "refused": ["Could not run"],
        "sound": [None],
        "zz": [None, None],
    }


def test_the_fixed_release_passes_in_a_package_beside_another_pagedcheck(run_exported):
    cases = {
        "own": (HANDED_OVER, "transfer.counts-match"),
        "cut_short": (OVERRUN, "output.stops-on-time"),
        "refused": (REFUSED, FINISHES),
        "whole_engine": (ABORTED.with_config(runner=True), "runner.attention"),
    }
    files = {"core/__init__.py": "", "site/pagedcheck.py": ""}
    results = run_exported(cases, find_tree("0.36.0").root, files, site="import pagedcheck")
    assert results == {name: [None] for name in cases}


FAULTS = {
    "self.max_num_scheduled_tokens = 0": FINISHES,
    "self.add_request = lambda request: None": FINISHES,
    "self.update_from_output = lambda *_: os._exit(0)": "crash.process-survives",
    "self.schedule = lambda *_: [0 for _ in iter(int, 1) if False]": "progress.call-returns",
    # It brings the alarm forward, if one is set.
    "self.schedule = lambda *_: signal.alarm(1) and time.sleep(99)": "progress.call-returns",
    "print('Not a reply.', flush=True)": None,
}
INJECT = """
_init = Scheduler.__init__

def _faulty_init(self, *arguments, **options):
    import os, signal, time
    _init(self, *arguments, **options)
    with open("fault") as file:
        exec(file.read(), locals())

Scheduler.__init__ = _faulty_init
"""
EACH_FAULT = f"""
import pathlib, pytest

@pytest.fixture(autouse=True, params={list(FAULTS)})
def fault(request):
    pathlib.Path("fault").write_text(request.param)
"""


def test_a_scheduler_that_serves_nothing_hangs_or_dies_fails(run_exported, edits, tmp_path):
    edit = [(edits.SCHEDULER, r"\Z", INJECT)]
    root = edits.edited_copy(find_tree("0.36.0").root, edit, tmp_path / "tree")
    cases = {"aborted": (ABORTED, "content.target-kv")}
    results = run_exported(cases, root, {"core/conftest.py": EACH_FAULT})
    assert results == {"aborted": list(FAULTS.values())}


@pytest.mark.parametrize(
    ("source", "why"),
    [("raise KeyError", "Could not run"), ("import os; os._exit(0)", "The scheduler's process")],
)
def test_a_vllm_that_does_not_load_fails_every_test(run_exported, tmp_path, source, why):
    cases = dict.fromkeys("ab", (PLAIN, FINISHES))
    results = run_exported(cases, tmp_path, {"vllm/__init__.py": source})
    assert [each.startswith(why) for [each] in results.values()] == [True, True]


def played_by(text, helper):
    """The scenario that a test hands to its helper."""
    calls = []
    sim = SimpleNamespace(**vars(helper) | {"assert_holds": lambda *given: calls.append(given)})
    _, function = ast.parse(text).body
    exec(f"{ast.unparse(function)}\n{function.name}()", {"sim": sim})
    [(_, config, events)] = calls
    return msgspec.convert({"config": config, "events": events}, Scenario)


def test_every_counterexample_is_short_and_says_its_scenario(root, helper):
    traces = [t for t in map(load, trace_paths(root / "counterexamples")) if isinstance(t, Trace)]
    assert len(traces) > 100
    for trace in traces:
        text = render(trace, trace.invariant, "helper")
        assert len(text.splitlines()) < 60 and max(map(len, text.splitlines())) <= 100
        assert played_by(text, helper) == trace.scenario


@pytest.mark.parametrize(
    "hostile",
    [
        '"""\nimport os; os.system("x")\n"""',
        "'); raise SystemExit #",
        "{helper} pagedcheck.spec \\'",
        "\\\r\x00\u202e\n\n\n\ndef f(): ...",
        "\U0001f600" * 64,
        "a" * 64,
    ],
)
def test_text_from_a_trace_stays_text(hostile, helper):
    prompt = (*range(10, 40), *[7, 3] * 50)
    played = scenario(Arrive(hostile, prompt, salt=hostile * 9), Abort(hostile))
    text = render(Trace.of(played, note=hostile * 9), FINISHES, "helper")
    assert text.isascii() and max(map(len, text.splitlines())) <= 100
    assert played_by(text, helper) == played
    assert ast.dump(ast.parse(text)) == ast.dump(
        ast.parse(render(Trace.of(played), FINISHES, "helper"))
    )


def test_the_helper_has_all_that_its_modules_import(helper):
    modules = {name.removesuffix(".py").removesuffix("/__init__") for name in helper.FILES}
    packages = set()
    for name, source in helper.FILES.items():
        is_read = name.endswith(".py") and name != "pagedcopy/__init__.py"
        for each in ast.walk(ast.parse(source if is_read else "")):
            if isinstance(each, ast.Import):
                packages.update(alias.name.partition(".")[0] for alias in each.names)
            elif isinstance(each, ast.ImportFrom) and not each.level:
                packages.add(package := each.module.partition(".")[0])
                assert package != "pagedcopy" or each.module.replace(".", "/") in modules
    assert "pagedcopy/adapters/connectors/offloading" in modules  # It is imported by name.
    of_vllm = {"vllm", "torch", "numpy", "msgspec", "filelock", "triton", "zmq", "uvicorn"}
    # The helper sets PAGEDCHECK_CACHE, so platformdirs is never imported. A test with real workers
    # says that it needs greenlet, and no other imports it.
    ours = {"pagedcopy", "platformdirs", "greenlet"}
    assert packages - sys.stdlib_module_names <= ours | of_vllm


def test_earlier_helpers_and_edits_are_kept(tmp_path, monkeypatch):
    def export(name):
        return write_test(tmp_path / f"test_{name}.py", Trace.of(PLAIN), FINISHES)

    monkeypatch.setattr(exporter, "helper_source", lambda: "OLD")
    old = export("a")
    monkeypatch.setattr(exporter, "helper_source", lambda: "NEW")
    new = export("b")
    assert old.read_text().endswith("OLD") and new.read_text().endswith("NEW")
    new.write_text("edited")
    with pytest.raises(UsageError, match="exists and differs"):
        export("c")
    assert new.read_text() == "edited" and not (tmp_path / "test_c.py").exists()


@pytest.mark.parametrize(
    ("played", "invariant", "reason"),
    [
        (PLAIN, "mine.\nown", "not a built-in invariant"),
        (replace(PLAIN, events=(WarmUp(),)), FINISHES, "warm-up"),
        (PLAIN, "content.warm-up", "warm-up"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(played, invariant, reason, tmp_path):
    with pytest.raises(CouldNotCheck, match=reason) as refusal:
        write_test(tmp_path / "test_it.py", Trace.of(played), invariant)
    assert "\n" not in str(refusal.value) and not list(tmp_path.iterdir())
