"""Users' own classes, and the pytest plugin."""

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
