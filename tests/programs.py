"""Programs that some tests need and pip does not install. `.ci/run` installs them."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(__file__).parent.parent / ".tools" / "bin"


def program(*names):
    """The path of the first of these that is installed."""
    for name in names:
        if path := shutil.which(name) or shutil.which(name, path=TOOLS):
            return path
    reason = f"{names[0]} is not on PATH. .ci/run installs it."
    if os.environ.get("PAGEDCHECK_REQUIRE_PROGRAMS"):
        pytest.fail(reason)
    pytest.skip(reason)
