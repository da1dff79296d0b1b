"""`--ray`, on a real Ray cluster of two nodes on the loopback interface."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.execution import archive, cluster
from pagedcheck.execution.cluster import Cluster
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import run_campaign
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck, UsageError

RULE = """
import pagedcheck
from most import TOKENS

class Small(pagedcheck.Invariant):
    name = "mine.small-steps"

    def on_step(self, step):
        if sum(work.num_tokens for work in step.work) > TOKENS:
            self.fail("Too many tokens.")
"""


@pytest.fixture
def rules(tmp_path, monkeypatch):
    (tmp_path / "rules.py").write_text(RULE)
    (tmp_path / "most.py").write_text("TOKENS = 30")
    monkeypatch.chdir(tmp_path)


def local_pool_processes(ray):
    """The server of some node, and its worker."""
    for process in ray.process.children(recursive=True):
        with suppress(psutil.Error):
            if "execution.server" in " ".join(process.cmdline()):
                for worker in process.children():
                    return {"server": process, "worker": worker}
    return None


@pytest.fixture
def ray(root, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    monkeypatch.setattr(cluster, "JOIN_SECONDS", 600)
    # Not under tmp_path, which is too long for a socket's name.
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, root / "tests" / "local_ray.py", folder, "2"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env={**os.environ, "PAGEDCHECK_CACHE": str(Path(folder, "cache"))},
        ) as process,
    ):
        address = process.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield SimpleNamespace(address=address, folder=folder, process=psutil.Process(process.pid))


def test_a_cluster_gets_the_code_and_finds_what_one_machine_does(ray, rules, cli, tmp_path):
    """One test, because a cluster takes seconds to start."""
    target = Target(plugins=Plugins(invariants=("rules.py:Small",)), mutant="unclipped")
    search = Search(160, features=("spec", "pd"))
    with Pool(target) as pool:
        local = run_campaign(pool, search)
    assert {"mine.small-steps", "transfer.counts-match"} <= {
        finding.violation.invariant for finding in local.findings
    }

    victims = ["worker", "server"]

    def kill(description, done):
        if description.startswith("Searching") and victims:
            local_pool_processes(ray)[victims.pop(0)].kill()

    with Cluster(target, ray.address) as pool:
        assert pool.jobs == 2
        for name in ("rules.py", "most.py"):
            (tmp_path / name).unlink()  # The nodes can now have these only from Ray.
        remote = run_campaign(pool, search, kill)
        assert not victims
        assert (remote.findings, remote.problem) == (local.findings, local.problem)
        assert remote.coverage.total == local.coverage.total

    tree = tmp_path / "checkout"
    (tree / "vllm").mkdir(parents=True)
    edit = "import pagedcheck as p\nraise KeyError(f'{p.__file__[:30]} and an edit in {__file__}')"
    (tree / "vllm" / "__init__.py").write_text(edit)
    ran = cli("check", "--vllm", tree, "--ray", ray.address, "--jobs", 1)
    assert ran.status == 3
    assert ran.err.count(f"{ray.folder}/") == 2, "The node runs both from what was sent."


def test_the_users_modules_are_sent_and_installed_ones_are_not(rules, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "__init__.py").write_text("import msgspec, json, rules")
    (tmp_path / "mine" / "table.txt").write_text("data")
    (tmp_path / "unrelated.py").write_text("")
    connector = '{"kv_connector": "C", "kv_connector_module_path": "mine.connector"}'
    _, files = archive._own_code(Target(plugins=Plugins(connector=connector)))
    assert sorted(files) == ["mine/__init__.py", "mine/table.txt", "most.py", "rules.py"]


def test_code_that_cannot_be_sent_is_named(rules, monkeypatch, tmp_path):
    with pytest.raises(UsageError, match=r"Could not read .*missing\.py"):
        archive.stage(Target(plugins=Plugins(invariants=("missing.py:Rule",))), tmp_path)
    monkeypatch.setattr(archive, "MAX_OWN_BYTES", 10)
    with pytest.raises(UsageError, match=r"rules\.py.*install it"):
        archive.stage(Target(plugins=Plugins(invariants=("rules.Small",))), tmp_path)


def test_an_address_without_a_cluster_fails_in_bounded_time(monkeypatch):
    monkeypatch.setattr(cluster, "JOIN_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(CouldNotCheck, match="Could not reach Ray"):
            Cluster(Target(), address)
        silent.listen()
        with pytest.raises(CouldNotCheck, match="let this machine join"):
            Cluster(Target(), address)


@pytest.mark.parametrize("address", ["", "local", "ray://127.0.0.1:10001", "127.0.0.1:99999"])
def test_a_malformed_address_is_the_users_mistake(address):
    with pytest.raises(UsageError, match="HOST:PORT"):
        Cluster(Target(), address)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(CouldNotCheck, match="ray extra"):
        Cluster(Target(), "auto")
