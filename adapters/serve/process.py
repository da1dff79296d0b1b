"""Plans each line in a process of its own, since that needs another platform than a search does."""

import os
import pickle
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from pagedcheck.adapters.serve import h100
from pagedcheck.adapters.trees.loader import importing
from pagedcheck.adapters.trees.processes import python_command
from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.spec.config import PD_CONNECTORS
from pagedcheck.spec.errors import CouldNotCheck, UsageError
from pagedcheck.spec.served import Served

_COMMENT = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|(?<!\S)#.*""")
"""Or something quoted, to keep. `shlex` would also begin a comment inside a word."""


def split(line: str) -> tuple[dict[str, str], list[str]]:
    """Its variables and its arguments, as a shell would split them. Nothing is expanded."""
    try:
        words = shlex.split(_COMMENT.sub(r"\1", line.replace("\\\n", " ")))
    except ValueError as error:
        raise UsageError(f"--serve: {error}.") from error
    assigned = list(takewhile(re.compile(r"[A-Z_][A-Z0-9_]*=").match, words))
    words = words[len(assigned) :]
    words = words[2:] if words[:2] == ["vllm", "serve"] else words
    if not words:
        raise UsageError("--serve takes a model and its flags, as `vllm serve` does.")
    return dict(each.split("=", 1) for each in assigned), words


def plan(tree: Tree, lines: Sequence[str]) -> Served:
    if len(lines) > 2:
        raise UsageError("Give --serve once, or twice for a prefill and a decode node.")
    with ExitStack() as stack:
        folder, running = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for path, line in ((folder / str(n), line) for n, line in enumerate(lines)):
            path.write_bytes(pickle.dumps((tree, *split(line))))
            log = stack.enter_context(path.with_suffix(".log").open("wb"))
            command = python_command(__name__, str(path))
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            running[path] = stack.enter_context(process)
            stack.callback(process.kill)
        return _joined([_reply(*each) for each in running.items()])


def _reply(path: Path, process: "subprocess.Popen[bytes]") -> Served:
    process.wait()
    if not (reply := path.with_suffix(".reply")).exists():
        said = path.with_suffix(".log").read_text(errors="replace")[-1000:]
        raise CouldNotCheck(f"vLLM ended before it had planned this line:\n{said}")
    served: Served | Exception = pickle.loads(reply.read_bytes())
    if isinstance(served, Exception):
        raise served
    return served


def _joined(nodes: list[Served]) -> Served:
    connectors = [c for each in nodes if (c := each.config.connector) and c.kind in PD_CONNECTORS]
    if len(nodes) == 1 and not connectors:
        return nodes[0]
    if len(connectors) != 2 or connectors[0].kind != connectors[1].kind:
        raise UsageError(
            "A P/D pair takes --serve twice, with the same connector in both: NIXL or Mooncake."
        )
    # The first line is the prefill node's, unless a role says otherwise.
    order = 1 if connectors[0].role != "kv_consumer" and connectors[1].role != "kv_producer" else -1
    (prefill, decode), (sending, loading) = nodes[::order], connectors[::order]
    if sending.role == "kv_consumer" or loading.role == "kv_producer":
        raise UsageError(f"Both nodes have the role {loading.role}.")
    ours, theirs = decode.config, prefill.config
    gaps = [*prefill.not_checked, *decode.not_checked]
    if [group.kind for group in ours.groups] != [group.kind for group in theirs.groups]:
        raise UsageError("The two nodes' models have different layers.")
    if ours.groups != theirs.groups:
        gaps.append("the nodes' unequal block sizes: both had the decode node's")
    if None not in (ours.drafter, theirs.drafter) and ours.drafter != theirs.drafter:
        gaps.append("the prefill node's drafter: it had the decode node's")
    staging = {"host_buffer": sending.host_buffer, "decode_host_buffer": loading.host_buffer}
    pair = replace(
        ours,
        prefill=theirs.main,
        drafter=ours.drafter or theirs.drafter,
        connector=replace(loading, **staging),
    )
    return Served(pair, decode.takes_sessions, tuple(dict.fromkeys(gaps)))


def _plan_here(tree: Tree, variables: dict[str, str], words: list[str]) -> Served:
    offline = os.environ.get("HF_HUB_OFFLINE")

    def install() -> None:
        # The loader has set these for a search. A server has the user's, or vLLM's default.
        del os.environ["HF_HUB_OFFLINE"]
        del os.environ["VLLM_ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE"]
        os.environ.update(({"HF_HUB_OFFLINE": offline} if offline else {}) | variables)
        h100.install()

    with importing(tree, install=install):
        from pagedcheck.adapters.serve import line, translate

        arguments, config = line.parse(words)
        try:
            groups = line.cache_groups(config)
        except Exception as error:
            why = f"{type(error).__name__}: {error}"
            raise CouldNotCheck(f"vLLM could not build this model without a GPU. {why}") from error
        return translate.translate(arguments, config, groups)


def main() -> None:
    path = Path(sys.argv[1])
    reply: Served | Exception
    try:
        reply = _plan_here(*pickle.loads(path.read_bytes()))
    except (UsageError, CouldNotCheck) as error:
        reply = type(error)(str(error))
    path.with_suffix(".reply").write_bytes(pickle.dumps(reply))
    os._exit(0)  # To tear torch down takes seconds.
