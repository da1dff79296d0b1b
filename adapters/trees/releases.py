"""Finds the vLLM tree that the user names: a release, a folder, or the installed one."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pagedcheck.spec.errors import CouldNotCheck, UsageError

_RELEASE = re.compile(r"\d+\.\d+(\.\d+)+((rc|\.post)\d+)?")
# Only the Python files matter, so every platform can use the Linux wheel.
_WHEEL_PLATFORMS = ("manylinux1", *(f"manylinux_2_{minor}" for minor in range(24, 40)))
SOURCE_SUFFIXES = (".py", ".json", ".jinja", ".yaml")
"""The files of a tree that a check can need."""


class Tree(NamedTuple):
    label: str
    """What the user called it."""
    root: Path
    """The folder that holds `vllm/`."""


def cache_dir() -> Path:
    if chosen := os.environ.get("PAGEDCHECK_CACHE"):  # An exported test has no platformdirs.
        return Path(chosen).absolute()
    from platformdirs import user_cache_path  # Like filelock, too slow for every start.

    return user_cache_path("pagedcheck").absolute()


def is_release(name: str) -> bool:
    return _RELEASE.fullmatch(name) is not None


def find_tree(name: str, announce: Callable[[str], None] = lambda _: None) -> Tree:
    if name == "installed":
        spec = importlib.util.find_spec("vllm")
        if spec is None or spec.origin is None:
            raise UsageError("vLLM is not installed here. Name a release (0.36.0) or a checkout.")
        return Tree(name, Path(spec.origin).parent.parent)
    folder = Path(os.path.expanduser(name))
    if holds_vllm(folder):
        return Tree(name, folder.resolve())
    if is_release(name):
        return Tree(name, _release(name, announce))
    if folder.is_dir():
        raise UsageError(f"{name!r} holds no vllm/ package. Give the root of a vLLM checkout.")
    raise UsageError(f"{name!r} is not a release (such as 0.36.0), a folder, or 'installed'.")


def holds_vllm(folder: Path) -> bool:
    return (folder / "vllm" / "__init__.py").is_file()


@contextmanager
def filling(target: Path) -> Iterator[Path | None]:
    """A scratch folder that becomes `target` if the block succeeds, or None if that exists.

    The rename is atomic, so a cache entry is either whole or absent, whoever is killed when.
    """
    if target.is_dir():
        yield None
        return
    from filelock import FileLock

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if target.is_dir():
                yield None
                return
            scratch = Path(f"{target}.partial")
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                yield scratch
                scratch.rename(target)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise CouldNotCheck(
            f"Could not write to the cache ({error}). Set PAGEDCHECK_CACHE to a folder with room."
        ) from error


def _release(version: str, announce: Callable[[str], None]) -> Path:
    target = cache_dir() / "releases" / version
    with filling(target) as scratch:
        if scratch is not None:
            announce(f"Downloading vLLM {version} (about 300 MB, once)")
            with tempfile.TemporaryDirectory(dir=scratch) as downloads:
                _unpack(_download(version, Path(downloads)), scratch)
    return target


def _download(version: str, folder: Path) -> Path:
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    command += ["--no-input", "--no-cache-dir", "--retries=2", "--python-version=3.12"]
    command += [f"--platform={platform}_x86_64" for platform in _WHEEL_PLATFORMS]
    done = subprocess.run(
        [*command, "--dest", str(folder), f"vllm=={version}"],
        capture_output=True,
        text=True,
        cwd=folder,
        check=False,
    )
    wheel = next(folder.glob("vllm-*.whl"), None)
    if done.returncode == 0 and wheel is not None:
        return wheel
    listed = re.search(r"\(from versions: (\d[^)]*)\)", done.stderr)
    if listed:
        newest = ", ".join(listed[1].split(", ")[-3:])
        raise UsageError(f"There is no vLLM release {version}. The newest are {newest}.")
    reason = (done.stderr.strip().splitlines() or ["pip gave no reason"])[-1]
    raise CouldNotCheck(
        f"Could not download vLLM {version}: {reason}\n"
        "Check that pip is installed and reaches its index, or name a checkout instead."
    )


def _unpack(wheel: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            wanted = [
                name
                for name in archive.namelist()
                if name.startswith("vllm/") and name.endswith(SOURCE_SUFFIXES)
            ]
            archive.extractall(folder, wanted)
    except zipfile.BadZipFile as error:
        raise CouldNotCheck(f"{wheel.name} arrived damaged ({error}). Try again.") from error
