"""Who gets the blame when an episode blocks, or ends its process."""

import resource
from pathlib import Path

import pytest
from scenarios import arrive, node, scenario

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.properties.isolation import DEATH, HANG, in_child
from pagedcheck.spec.config import ConnectorConfig
from pagedcheck.spec.trace import Trace, dumps

CONNECTOR = "distributed/kv_transfer/kv_connector/v1/offloading_connector.py"
BLOCK = "import signal; signal.setitimer(signal.ITIMER_REAL, 0.01); signal.pause()"
ENDINGS = {BLOCK: HANG, "import os; os.abort()": DEATH, "import sys; sys.exit(1)": DEATH}


@pytest.fixture(autouse=True)
def no_core_dumps():
    limits = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_CORE, limits)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("path", "culprit"),
    [
        ("v1/core/sched/scheduler.py", "scheduler"),
        ("v1/worker/gpu/model_runner.py", "worker"),
        (CONNECTOR, "connector"),
        ("/plugin/scheduler.py", "scheduler"),
    ],
)
def test_the_part_that_was_running_is_blamed_with_its_line(ending, path, culprit):
    code = compile(f"\n{ending}", Path("/tree/vllm", path), "exec")
    violation = in_child(lambda: exec(code))
    assert (violation.invariant, violation.culprit) == (ENDINGS[ending], culprit)
    assert f" at {path}:2." in violation.message


@pytest.mark.nightly
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_real_connector_is_blamed_and_not_the_scheduler(cli, edits, tmp_path, ending):
    edit = [(f"../{CONNECTOR}", r"(def wait_for_save\(self\):\n)", rf"\1        {ending}\n")]
    root = edits.edited_copy(find_tree("0.36.0").root, edit, tmp_path / "tree")
    connector = ConnectorConfig("offloading", "kv_both", store_blocks=64, real_workers=True)
    episode = scenario(arrive("a", 9), main=node(prefix_cache=True), connector=connector)
    (tmp_path / "one.json").write_text(dumps(Trace.of(episode)))
    [finding] = cli("replay", "one.json", "--vllm", root, "--json").json["findings"]
    assert (finding["invariant"], finding["fault"]) == (ENDINGS[ending], "connector")
    assert f" at {CONNECTOR}:" in finding["message"]


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("while True: pass", "does not return"),
        (BLOCK, "does not return"),
        ("import pytest; pytest.fail('Too many.')", "raises Failed (Too many.)"),
        ("import sys; sys.exit('Too many.')", "raises SystemExit (Too many.)"),
        ("import os; os.abort()", "ends its process"),
    ],
)
def test_what_a_users_invariant_does_is_not_the_schedulers_fault(cli, tmp_path, body, why):
    rule = "import pagedcheck\nclass Rule(pagedcheck.Invariant):\n name = 'mine.rule'\n"
    (tmp_path / "rule.py").write_text(f"{rule} def on_step(self, step):\n  {body}\n")
    (tmp_path / "one.json").write_text(dumps(Trace.of(scenario(arrive("a", 2)))))
    ran = cli("replay", "one.json", "--invariant", "rule.py:Rule", "--json")
    assert (ran.status, ran.json["findings"]) == (3, [])
    assert why in ran.json["problem"] and "rule.py:5" in ran.json["problem"]
