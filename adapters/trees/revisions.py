"""Exports a git revision of the current checkout to the cache. The checkout is only read."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pagedcheck.adapters.trees.declarations import FILE
from pagedcheck.adapters.trees.releases import Tree, cache_dir, filling
from pagedcheck.spec.errors import CouldNotCheck, UsageError


def _git(*arguments: str, cwd: str | None = None) -> str | None:
    """None if there is no git, no repository or no such revision. Other failures have a reason."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            capture_output=True,
            text=True,
            cwd=cwd,
            env=os.environ | {"LC_ALL": "C"},
            check=False,
        )
    except FileNotFoundError:
        return None
    if done.returncode == 0:
        return done.stdout.strip()
    if (reason := done.stderr.strip()) and "not a git repository" not in reason:
        raise CouldNotCheck(f"git {arguments[0]} fails: {reason}")
    return None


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
        raise CouldNotCheck(f"git could not export {commit[:12]}, and gives no reason.")
    shutil.unpack_archive(archive, folder)
    archive.unlink()
