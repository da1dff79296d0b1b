import compileall
import gc
import importlib
import json
import os
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import faults
import profiles
import pytest

ROOT = Path(__file__).parent.parent
# `python -m pytest` puts the root on the path, where our folders would shadow other packages.
sys.path[:] = [entry for entry in sys.path if Path(entry or ".").resolve() != ROOT.resolve()]

import pagedcheck  # noqa: E402
from pagedcheck.adapters.trees.releases import Tree, cache_dir, find_tree  # noqa: E402
from pagedcheck.cli.pytest_plugin import NIGHTLY  # noqa: E402
from pagedcheck.execution.pool import Pool  # noqa: E402
from pagedcheck.properties.target import Target  # noqa: E402

pytest_plugins = ["pytester"]


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    if profiles.nightly is None:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("nightly")])
        items[:] = [item for item in items if not item.get_closest_marker("nightly")]
    # Tests that share the servers of releases go to one process, which imports each once.
    for item in items:
        if "vllm" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("vllm"))


def pytest_sessionstart(session):
    gc.set_threshold(100_000)  # As the command does.
    if not hasattr(session.config, "workerinput"):
        # Under PYTHONDONTWRITEBYTECODE every process that a test starts would compile it all anew.
        for package in Path(pagedcheck.__file__).parent.glob("*/"):
            compileall.compile_dir(package, quiet=2)
    profiles.nightly = session.config.stash.get(NIGHTLY, None)
    if profiles.nightly:
        from pagedcheck.kernels.seeding import seed_alone

        stack = ExitStack()
        stack.enter_context(seed_alone())
        session.config.add_cleanup(stack.close)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def vllm():
    """A release's server. Importing one takes 11 s, so a test process keeps those it has used."""
    pools = {}
    with ExitStack() as stack:

        def pool(version):
            if version not in pools:
                target = Target(find_tree(version), logs_decisions=True)
                pools[version] = stack.enter_context(Pool(target))
            return pools[version]

        yield pool


@pytest.fixture(scope="session")
def plain_environment():
    """For a process that imports vLLM from these folders by itself, without our loader."""

    def environment(*folders):
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
        # Compiling vLLM takes longer than all the rest, and its tree must not be written to.
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        variables.setdefault("PYTHONPYCACHEPREFIX", str(cache_dir() / "pycache"))
        return variables

    return environment


@pytest.fixture(scope="session")
def benchmark_module():
    def load(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(ROOT / "benchmarks")
            return importlib.import_module(name)

    return load


@pytest.fixture(scope="session")
def edits(benchmark_module):
    return benchmark_module("edits")


@pytest.fixture(scope="session")
def faulty_tree(edits, tmp_path_factory):
    edit = [change for changes in edits.SIDE_FAULTS.values() for change in changes]
    edit += faults.VLLM_FAULTS.values()
    folder = tmp_path_factory.mktemp("faulty")
    return Tree("edited", edits.edited_copy(find_tree("0.35.0").root, edit, folder))


@pytest.fixture(scope="session")
def faulty_workers(edits, tmp_path_factory):
    """A server of 0.36.0 with faults in its model runner and in its connectors."""
    edit = [*faults.RUNNER_FAULTS.values(), *faults.CONNECTOR_FAULTS.values()]
    edit += [faults.UNGUARDED, faults.SHORT_DRAFT_ATTENTION, faults.ENDLESS_SHUTDOWN]
    root = edits.edited_copy(find_tree("0.36.0").root, edit, tmp_path_factory.mktemp("workers"))
    with Pool(Target(Tree("edited", root))) as pool:
        yield pool


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A package index that is a local folder, with the release 1.2.3."""
    folder = tmp_path / "index"
    folder.mkdir()
    with zipfile.ZipFile(folder / "vllm-1.2.3-py3-none-any.whl", "w") as wheel:
        wheel.writestr("vllm/__init__.py", "")
        wheel.writestr("vllm/_C.so", "large")
        wheel.writestr(
            "vllm-1.2.3.dist-info/METADATA", "Metadata-Version: 2.1\nName: vllm\nVersion: 1.2.3\n"
        )
        wheel.writestr("vllm-1.2.3.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("PAGEDCHECK_CACHE", str(tmp_path / "cache"))
    return folder


class Ran:
    def __init__(self, done):
        self.status, self.out, self.err = done.returncode, done.stdout, done.stderr

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def command():
    return str(Path(sys.executable).with_name("pagedcheck"))


@pytest.fixture
def cli(command, tmp_path):
    """Runs the installed command, in an empty folder."""

    def run(*arguments, cwd=tmp_path, env=None):
        line = [command, *map(str, arguments)]
        return Ran(subprocess.run(line, capture_output=True, text=True, cwd=cwd, env=env))

    return run
