"""The wheel works outside the checkout, and without torch."""

import shutil
import subprocess
import sys
import zipfile

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
sys.path.insert(0, sys.argv.pop(1))
from pagedcheck.cli import main
assert main.__file__.startswith(sys.path[0])
main.main()
"""


def test_the_wheel_has_every_package_and_template(root, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    junk = shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__")
    shutil.copytree(root, source, symlinks=True, ignore=junk)
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", str(source)]
    subprocess.run(build, cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)

    kinds = "*.py", "*.jinja", "*.json", "*.toml", "*.md"

    def files(folder):
        return {path.relative_to(folder) for kind in kinds for path in folder.rglob(kind)}

    for package in (
        "spec",
        "reference",
        "simulator",
        "adapters",
        "properties",
        "cli",
        "counterexamples",
    ):
        assert files(site / "pagedcheck" / package) == files(root / package)

    line = [sys.executable, "-c", WITHOUT_TORCH, str(site), "check", "--vllm", "0.35.0"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3
    assert "vllm extra" in done.stderr
