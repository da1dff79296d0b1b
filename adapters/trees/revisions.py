"""Exports a git revision of the current checkout to the cache. The checkout is only read."""

import hashlib
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pagedcheck.adapters.trees.declarations import FILE
from pagedcheck.adapters.trees.releases import Tree, cache_dir, filling
from pagedcheck.spec.errors import CouldNotCheck, UsageError


def _git(*arguments: str, cwd: str | None = None) -> str | None:
    try:
        done = subprocess.run(
            ["git", *arguments], capture_output=True, text=True, cwd=cwd, check=False
        )
    except FileNotFoundError:
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def find_revision(name: str, beside: Sequence[str] | None = ()) -> Tree | None:
    """`beside` names further top-level modules to export where the revision has them: plugins.
    With None it is a plugin's own repository, and all of it is exported.
    """
    commit = _git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    top = _git("rev-parse", "--show-toplevel")
    if not commit or not top:
        return None
    paths = []
    if beside is not None:
        listing = (_git("ls-tree", "--name-only", commit, cwd=top) or "").splitlines()
        if "vllm" not in listing:
            raise UsageError(
                f"Revision {name!r} has no vllm/ package. Run this in a vLLM checkout or, for a"
                " plugin, name a vLLM with --vllm."
            )
        paths = [path for path in listing if path.removesuffix(".py") in ("vllm", FILE, *beside)]
    variant = hashlib.sha256(" ".join(paths).encode()).hexdigest()[:8]
    target = cache_dir() / "revisions" / f"{commit}-{variant}"
    with filling(target) as scratch:
        if scratch is not None:
            _export(commit, paths, top, scratch)
    return Tree(name, target)


def _export(commit: str, paths: list[str], top: str, folder: Path) -> None:
    archive = folder / "export.zip"
    arguments = "archive", "--format=zip", "-0", f"--output={archive}", commit, *paths
    if _git(*arguments, cwd=top) is None:
        raise CouldNotCheck(
            f"git could not export {commit[:12]}. Is the clone complete, and has the cache room?"
        )
    shutil.unpack_archive(archive, folder)
    archive.unlink()
