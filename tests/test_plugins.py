"""Users' own classes, and the pytest plugin."""

import shutil
import subprocess
import sys

import pytest
from scenarios import arrive, scenario

from pagedcheck.adapters.releases import cache_dir
from pagedcheck.spec.trace import Trace, dumps

SALT_BLIND = """
from my_plugins import DictConnector

class SaltBlind(DictConnector):
    def keys(self, request):
        ends = range(self.block_size, request.num_tokens + 1, self.block_size)
        return [tuple(request.all_token_ids[:end]) for end in ends]
"""
SUITE = """
import pagedcheck

class Short(pagedcheck.Invariant):
    name = "mine.short"

    def on_output(self, output):
        if output.request == "unlucky":
            self.fail("That name.")

OWN = dict(
    scheduler_cls="my_plugins.ShortestFirst",
    connector="my_plugins.DictConnector",
    translator="my_plugins.DictTranslator",
    invariants=[Short, "my_plugins.NoEmptyChunks"],
)
test_search = pagedcheck.search_tests(
    features=["prefix-cache", "connector"], episodes=200, campaigns=1, examples=15, **OWN
)
test_fixed = pagedcheck.trace_tests("fixed", **OWN)
test_known = pagedcheck.trace_tests("known", known=True, **OWN)
"""


@pytest.fixture
def cache(monkeypatch):
    """pytester moves HOME, which would move the cache of releases too."""
    monkeypatch.setenv("PAGEDCHECK_CACHE", str(cache_dir()))


@pytest.fixture
def plugins(root, cache, pytester):
    shutil.copy(root / "examples" / "my_plugins.py", pytester.path)
    return pytester.path


def test_a_translated_connector_gets_the_content_checks(cli, plugins):
    (plugins / "broken.py").write_text(SALT_BLIND)
    search = "check --vllm 0.35.0 --features connector --episodes 400 --jobs 1 --fail-fast --json"
    own = "--connector broken.SaltBlind --translator my_plugins.DictTranslator --out out"
    ran = cli(*search.split(), *own.split(), cwd=plugins)
    assert ran.status == 1, ran.err
    [finding] = ran.json["findings"]
    assert (finding["invariant"], finding["signature"]) == ("content.target-kv", "loaded")


def test_a_few_lines_run_the_suite_and_a_folder_of_traces(pytester, plugins):
    for path, request in (("fixed/a", "a"), ("known/open", "unlucky"), ("known/mended", "a")):
        (plugins / path).parent.mkdir(exist_ok=True)
        (plugins / f"{path}.json").write_text(dumps(Trace.of(scenario(arrive(request, 3)))))
    pytester.makepyfile(SUITE)
    result = pytester.runpytest_subprocess("--pagedcheck-vllm=0.35.0", "-n", "1")
    result.assert_outcomes(passed=3, xfailed=1, failed=1)
    result.stdout.fnmatch_lines(["*test_known?mended.json?*", "*XPASS(strict)*"])


def test_the_plugin_costs_other_test_runs_nothing():
    probe = "import sys, pytest; before = set(sys.modules); import pagedcheck.cli.pytest_plugin;"
    probe += " print(*sorted(set(sys.modules) - before))"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout
    assert loaded.split() == ["pagedcheck", "pagedcheck.cli", "pagedcheck.cli.pytest_plugin"]
