"""The wheel works outside the checkout: without torch or pip, and on the lowest versions that it
asks for.
"""

import json
import os
import shutil
import site
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.xdist_group("install")
MUTANT = "--mutant", "reused-block-stays-cached", "--features", "prefix-cache", "--jobs", "1"


def uv(*arguments):
    line = [sys.executable, "-m", "uv", "--quiet", *map(str, arguments)]
    subprocess.run(line, check=True, env={**os.environ, "UV_PYTHON_DOWNLOADS": "never"})


@pytest.fixture(scope="module")
def wheel(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    junk = shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__")
    shutil.copytree(root, folder / "source", symlinks=True, ignore=junk)
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, folder / "source")
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def lowest(wheel):
    """An environment of uv's, which has only what the wheel asks for."""
    [info] = [each for each in zipfile.Path(wheel).iterdir() if each.name.endswith(".dist-info")]
    pins = []
    for each in map(Requirement, PathDistribution(info).requires):
        if each.marker is None or each.marker.evaluate({"extra": ""}):
            [bound] = each.specifier
            pins.append(f"{each.name}=={bound.version}")
    home = wheel.parent / "lowest"
    (home.parent / "pins.txt").write_text("\n".join(pins))
    uv("venv", "--python", sys.executable, home)
    uv("pip", "install", "--python", home, "--constraint", home.parent / "pins.txt", wheel)
    return home


@pytest.fixture
def command(lowest, monkeypatch):
    # uv installs no bytecode, so each process would compile every package again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return str(lowest / "bin" / "pagedcheck")


def test_the_wheel_has_every_package_and_template(root, wheel):
    kinds = ".py", ".jinja", ".json", ".toml", ".md", ".h"
    packages = [each for each in (root / "src/pagedcheck").iterdir() if each.is_symlink()]
    files = (path for each in packages for path in each.rglob("*") if path.suffix in kinds)
    wanted = {str(path.relative_to(root / "src")) for path in files}
    assert len(wanted) > 500 and wanted <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize("click", ["click==8.0.0", "click"], ids=["lowest", "newest"])
def test_options_are_read_with_any_click_that_the_lowest_typer_takes(cli, lowest, click):
    uv("pip", "install", "--python", lowest, "--upgrade-package", "click", click)
    ran = cli("check", "--device", "cuda", "--features", "pd")
    assert ran.status == 2 and "Name one with --vllm" in ran.err
    ran = cli("check", "--vllm", "0.36.0", "--device", "cpu")
    assert ran.status == 3 and "vllm extra" in ran.err


def test_the_commands_work_on_the_lowest_versions(cli, tmp_path):
    assert cli("check", *MUTANT, "--fail-fast", "--out", "out").status == 1
    assert list(tmp_path.glob("out/*.html"))
    assert cli("merge", "out").status == 1
    ran = cli("check", *MUTANT, "--fail-fast", "--strategy", "hypothesis", "--json")
    assert ran.status == 1 and ran.json["findings"][0]["program"]
    assert cli("prove").status == 0


def test_a_release_is_fetched_where_uv_made_the_environment(cli, index):
    ran = cli("defects", "--diff", "--vllm", "1.2.3")
    assert ran.status == 3 and "No patch applies" in ran.err


def test_the_threads_and_kernels_work_on_the_lowest_versions(root, lowest, tmp_path):
    # Last on the path, for torch, triton and pytest.
    borrowed = next(lowest.glob("lib/*/site-packages")) / "borrowed.pth"
    borrowed.write_text("\n".join(site.getsitepackages()))

    def python(*arguments):
        variables = {
            **os.environ,
            "PAGEDCHECK_CACHE": str(tmp_path),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        line = [lowest / "bin/python", *arguments]
        return subprocess.check_output(line, cwd=tmp_path, env=variables, text=True)

    try:
        threads = shutil.copy(root / "tests/adapters/test_hardware.py", tmp_path)
        assert " passed" in python("-m", "pytest", "-q", Path(threads).name)
        ran = json.loads(python(root / "tests/kernels/small_kernels.py").splitlines()[-1])
        assert ran["masked"] == [1, 1, 1, 0]
    finally:
        borrowed.unlink()
