"""How to start a process that is to import a vLLM tree."""

import os
import sys

# `-c` puts the working directory on the path, where any folder could shadow a package.
_BOOT = "import sys; sys.path[:] = filter(None, sys.path); from {} import main; main()"


def python_command(module: str, argument: str) -> list[str]:
    """Calls the module's `main`."""
    return [sys.executable, "-c", _BOOT.format(module), argument]


def repeatable_environment() -> dict[str, str]:
    # The scheduler iterates over sets of request ids.
    return {**os.environ, "PYTHONHASHSEED": "0"}
