"""Calls one function in a process of its own, which has loaded a vLLM tree for its kernels."""

import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from pagedcheck.adapters.trees.loader import cannot_follow
from pagedcheck.adapters.trees.processes import python_command, repeatable_environment
from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.kernels.loading import Mode, load_kernels
from pagedcheck.spec.errors import CouldNotCheck

TIMEOUT_SECONDS = 900


def call_in_process(tree: Tree, mode: Mode, function: str, *arguments: Any) -> Any:
    """`function` is `module:name`, so that the caller need not import what it imports."""
    with tempfile.TemporaryDirectory(prefix="pagedcheck-") as folder:
        Path(folder, "call").write_bytes(pickle.dumps((tree, mode, function, arguments)))
        done = subprocess.run(
            python_command(__name__, folder),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**repeatable_environment(), "TMPDIR": folder},
            check=False,
        )
        if done.returncode == -signal.SIGALRM:
            raise CouldNotCheck(f"{function} did not end in {TIMEOUT_SECONDS} s.")
        if done.returncode:
            last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CouldNotCheck(f"The process for {function} died. {last_words[:300]}")
        answer = pickle.loads(Path(folder, "answer").read_bytes())
    if isinstance(answer, CouldNotCheck):
        raise answer
    return answer


def main() -> None:
    folder = sys.argv[1]
    # The time limit is the child's own, so that it ends even if its parent is killed.
    signal.alarm(TIMEOUT_SECONDS)
    tree, mode, function, arguments = pickle.loads(Path(folder, "call").read_bytes())
    try:
        load_kernels(tree, mode)
        answer = pkgutil.resolve_name(function)(*arguments)
    except CouldNotCheck as error:
        answer = error
    except Exception as error:
        answer = cannot_follow(error)
    Path(folder, "answer").write_bytes(pickle.dumps(answer))
    os._exit(0)  # Tearing torch down takes seconds.
