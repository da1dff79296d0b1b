"""Tells vLLM's exceptions from pagedcheck's own."""

import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pagedcheck.spec.protocols.engine import EngineCrash

T = TypeVar("T")

_ADAPTERS = str(Path(__file__).parent)
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")


def under_test(name: str, function: Callable[..., T], *arguments: Any) -> T:
    """Call into vLLM. What it raises is its crash; what we raise on the way is our own fault."""
    try:
        return function(*arguments)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        # vLLM may also ask one of our stand-ins for something that it has only now begun to need.
        owner = type(error.obj).__module__ if isinstance(error, AttributeError) else ""
        if frames[-1].filename.startswith(_ADAPTERS) or owner.startswith("pagedcheck.adapters"):
            raise
        own = [f for f in frames if not f.filename.startswith(_LIBRARIES) or "/vllm/" in f.filename]
        path = own[-1].filename.rpartition("/vllm/")[2]
        in_connector = any(f.name.startswith("tapped_") for f in frames) or "kv_connector" in path
        place = f"{path}:{own[-1].lineno}"
        raise EngineCrash(name, error, place, own[-1].line or "", in_connector) from error
