"""Users' own classes, and the pytest plugin."""

import json
import shutil
import subprocess
import sys

SALT_BLIND = """
from my_plugins import DictConnector

class SaltBlind(DictConnector):
    def keys(self, request):
        ends = range(self.block_size, request.num_tokens + 1, self.block_size)
        return [tuple(request.all_token_ids[:end]) for end in ends]
"""


def test_a_translated_connector_gets_the_content_checks(cli, root, tmp_path):
    shutil.copy(root / "examples" / "my_plugins.py", tmp_path)
    (tmp_path / "broken.py").write_text(SALT_BLIND)
    search = "check --vllm 0.35.0 --features connector --episodes 400 --jobs 1 --fail-fast --json"
    own = "--connector broken.SaltBlind --translator my_plugins.DictTranslator --out out"
    ran = cli(*search.split(), *own.split())
    assert ran.status == 1, ran.err
    [finding] = ran.json["findings"]
    assert (finding["invariant"], finding["signature"]) == ("content.target-kv", "loaded")


def test_the_plugin_costs_other_test_runs_nothing():
    probe = "import sys, pytest; before = set(sys.modules); import pagedcheck.cli.pytest_plugin;"
    probe += " print(*sorted(set(sys.modules) - before))"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout
    assert loaded.split() == ["pagedcheck", "pagedcheck.cli", "pagedcheck.cli.pytest_plugin"]


SHIPPED = """
from vllm.distributed.kv_transfer.kv_connector.v1.example_connector import ExampleConnector

class NeedsItsRole(ExampleConnector):
    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        assert vllm_config.kv_transfer_config.kv_role == "kv_consumer"
        assert vllm_config.scheduler_config.made_by == "my plugin"

    def register_kv_caches(self, kv_caches):
        import my_driver

def set_up(setup):
    setup.on_config(lambda config: setattr(config.scheduler_config, "made_by", "my plugin"))

def set_up_with_fakes(setup):
    set_up(setup)
    setup.fake_module("my_driver")
"""
GIVEN = {
    "kv_connector": "NeedsItsRole",
    "kv_connector_module_path": "shipped",
    "kv_role": "kv_consumer",
    "kv_connector_extra_config": {"shared_storage_path": "{scratch}"},
}


def test_both_halves_of_a_connector_run_as_they_ship(cli, tmp_path):
    (tmp_path / "shipped.py").write_text(SHIPPED)
    search = "check --vllm 0.36.0 --features connector --episodes 200 --jobs 1 --fail-fast --json"
    own = "--setup", "shipped.set_up_with_fakes", "--connector", json.dumps(GIVEN)
    ran = cli(*search.split(), *own, "--out", "out")
    assert ran.status == 1, ran.err
    # The example's keys leave out the salt.
    assert {each["invariant"] for each in ran.json["findings"]} == {"content.target-kv"}
    assert ran.json["not_checked"] == {}


def test_a_pair_of_connectors_runs_with_the_roles_that_it_is_given(cli):
    decode, prefill = (
        json.dumps({"kv_connector": "NixlConnector", "kv_role": role})
        for role in ("kv_consumer", "kv_producer")
    )
    search = "check --vllm 0.36.0 --features pd --episodes 10 --jobs 1 --json"
    ran = cli(*search.split(), "--connector", decode, "--prefill-connector", prefill)
    assert ran.status == 0 and ran.json["situations"]["load by a real worker"]


def test_what_was_not_checked_of_a_connector_is_said(cli, tmp_path):
    (tmp_path / "shipped.py").write_text(SHIPPED)
    search = "check --vllm 0.36.0 --features priority --episodes 20 --jobs 1 --json"
    ran = cli(*search.split(), "--setup", "shipped.set_up", "--connector", json.dumps(GIVEN))
    assert ran.status == 3 and "Add connector to --features" in ran.json["problem"]
    assert "No module named 'my_driver'" in ran.json["not_checked"]["the worker half"]
