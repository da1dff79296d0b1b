"""Plays scenarios on vLLM's scheduler against a simulated worker, on a CPU.

`pagedcheck export` wrote this file. `FILES`, at its end, is the simulator's source. That runs in a
child process, one for the session, because it patches vLLM's platform and environment.
"""

import atexit
import importlib.util
import json
import os
import select
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import pytest

FILES: dict[str, str] = {}
TIMEOUT_SECONDS = 900
_BOOT = """import sys
sys.path[:] = [sys.argv[1], *filter(None, sys.path)]
from pagedcheck.cli.export.server import serve
serve(sys.argv[2])"""
_cleanup = ExitStack()
atexit.register(_cleanup.close)


def assert_holds(invariant: str, config: dict[str, Any], events: list[dict[str, Any]]) -> None:
    """Also fails if the scenario can't run to its end, or the scheduler serves nothing."""
    __tracebackhide__ = True
    server, reply = _server(), ""
    assert server.stdin and server.stdout
    try:
        question = json.dumps([invariant, {"config": config, "events": events}])
        print(question, file=server.stdin, flush=True)
        if select.select([server.stdout], [], [], TIMEOUT_SECONDS)[0]:
            reply = server.stdout.readline()
    finally:
        if not reply:  # A late one must not be taken for the next test's.
            _server.cache_clear()
            _cleanup.close()
    if problems := json.loads(reply) if reply else ["The scheduler's process hangs or has died."]:
        pytest.fail("\n".join(problems))


@cache
def _server() -> subprocess.Popen[str]:
    if (vllm := importlib.util.find_spec("vllm")) is None or vllm.origin is None:
        pytest.fail("Could not run: there is no vllm to import.")
    folder = _cleanup.enter_context(tempfile.TemporaryDirectory())
    for name, text in FILES.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(text.encode())
    command = [sys.executable, "-c", _BOOT, folder, str(Path(vllm.origin).parent.parent)]
    cache_folder = os.environ.get("PAGEDCHECK_CACHE") or folder
    env = {**os.environ, "PYTHONHASHSEED": "0", "PAGEDCHECK_CACHE": cache_folder}
    pipe = subprocess.PIPE
    server = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, text=True)
    _cleanup.enter_context(server)
    _cleanup.callback(server.kill)
    return server
