"""Installs pagedcheck from a wheel and from a git URL, with pip and with uv, outside the checkout,
and runs its commands from each at the smallest budgets. Exits with 1 if one fails. The git URL has
what is committed.

    python benchmarks/installs.py [--vllm 0.36.0] [--source wheel|git] [--with pip|uv] [COMMAND...]
"""

import argparse
import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TRACE = ROOT / "counterexamples" / "preempted-chunk-stays-cached" / "threshold.json"
SEARCH = "--features chunked-prefill --episodes 40 --jobs 1"
# Each with the JSON key that shows that it did some work, and the right status.
COMMANDS = {
    "check": (f"check --vllm VLLM {SEARCH}", "steps", 0),
    "gate": (f"gate --base VLLM --head VLLM {SEARCH}", "steps", 0),
    "replay": ("replay trace.json --vllm VLLM", "findings", 1),
    "prove": ("prove --vllm VLLM --jobs 1", "theorems", 0),
    "kernels": ("kernels --vllm VLLM --profile quick --only gather-tables --jobs 1", "kernels", 0),
}
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
}


def run(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", *map(str, arguments)], env=ENVIRONMENT, check=True)


def build_wheel(folder: Path) -> str:
    """From a copy, because a build leaves files in its source."""
    junk = shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__")
    shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=junk)
    run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, folder / "source")
    shutil.rmtree(folder / "source")
    return str(next(folder.glob("pagedcheck-*.whl")))


def git_url() -> str:
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    return f"git+{ROOT.as_uri()}@{commit}"


def install(requirement: str, home: Path, installer: str = "pip") -> None:
    """Into a new environment, which borrows from this one only the gigabytes of the vllm extra."""
    python = home / "bin" / "python"
    if installer == "uv":
        run("uv", "venv", "--quiet", "--python", sys.executable, home)
        run("uv", "pip", "install", "--quiet", "--python", python, requirement)
    else:
        run("venv", home)
        run("pip", "--python", python, "install", "--quiet", "--no-compile", requirement)
    # A folder that a .pth file names has its own .pth files ignored: so is an editable install.
    packages = next(home.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    probe = [python, "-c", "import pagedcheck.cli.main as m; print(m.__file__)"]
    found = subprocess.check_output(probe, cwd=home, env=ENVIRONMENT, text=True).strip()
    if not Path(found).resolve().is_relative_to(packages.resolve()):
        sys.exit(f"pagedcheck comes from {found}, and not from the install in {home}.")


def works(name: str, home: Path, vllm: str) -> bool:
    line, evidence, status = COMMANDS[name]
    arguments = [vllm if word == "VLLM" else word for word in line.split()]
    start = time.monotonic()
    done = subprocess.run(
        [home / "bin" / "pagedcheck", *arguments, "--json", "--out", name],
        capture_output=True,
        text=True,
        cwd=home.parent,
        env=ENVIRONMENT,
    )
    passed = (
        done.returncode == status
        and done.stdout.startswith("{")
        and bool(json.loads(done.stdout).get(evidence))
        and (home.parent / name / "junit.xml").is_file()
    )
    seconds, word = time.monotonic() - start, "ok" if passed else "FAILED"
    print(f"    {name:<8} {word}, status {done.returncode}, {seconds:.0f} s", flush=True)
    if not passed:
        print(done.stdout[-2000:], done.stderr[-2000:], flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", metavar="COMMAND", help=", ".join(COMMANDS))
    parser.add_argument(
        "--vllm", default="0.36.0", help="It must have the defect that is replayed."
    )
    parser.add_argument("--source", choices=("wheel", "git"), help="Default: both.")
    parser.add_argument("--with", dest="installer", choices=("pip", "uv"), help="Default: both.")
    options = parser.parse_args()
    if unknown := set(options.commands) - set(COMMANDS):
        parser.error(f"Unknown command {min(unknown)!r}. Choose from {', '.join(COMMANDS)}.")
    vllm = str(Path(options.vllm).resolve()) if Path(options.vllm).is_dir() else options.vllm
    results = []
    sources = [options.source] if options.source else ["wheel", "git"]
    installers = [options.installer] if options.installer else ["pip", "uv"]
    for source, installer in product(sources, installers):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            print(source, "with", installer, flush=True)
            requirement = build_wheel(folder) if source == "wheel" else git_url()
            install(requirement, folder / "venv", installer)
            shutil.copy(TRACE, folder / "trace.json")
            results += [works(each, folder / "venv", vllm) for each in options.commands or COMMANDS]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
