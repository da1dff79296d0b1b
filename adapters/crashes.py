"""Tells vLLM's exceptions from pagedcheck's own."""

import re
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from traceback import FrameSummary, StackSummary
from typing import Any, Literal, TypeVar

from pagedcheck.spec.protocols.engine import DeviceFault, EngineCrash, Hang

T = TypeVar("T")

_OURS = tuple(str(Path(__file__).parent.with_name(name)) for name in ("adapters", "kernels"))
_HARDWARE = ("/torch/cuda/", "/torch/accelerator/", "/torch/_ops.py", "/triton/runtime/")
_CONNECTORS = re.compile("kv_connector|kv_offload")
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")


def under_test(name: str, function: Callable[..., T], *arguments: Any) -> T:
    """Call into vLLM. What it raises is its crash; what we raise on the way is our own fault."""
    try:
        return function(*arguments)
    except _PassedThrough as ours:
        raise ours.args[0] from ours.args[0].__cause__
    except Hang as hang:
        frames = traceback.extract_tb(hang.__traceback__)
        innermost = next((f.filename for f in reversed(frames) if "/vllm/" in f.filename), "")
        hang.call, hang.culprit = name, _culprit(frames, innermost.rpartition("/vllm/")[2])
        raise
    except MemoryError:
        raise  # The one that asked last need not be the one that took it all.
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        # vLLM may also ask one of our stand-ins for something that it has only now begun to need.
        owner = type(error.obj).__module__ if isinstance(error, AttributeError) else ""
        last = frames[-1].filename
        is_ours = last.startswith(_OURS) or owner.startswith("pagedcheck.adapters")
        if not isinstance(error, DeviceFault) and (is_ours or _wants_hardware(error, last)):
            raise
        frame = _frame_to_blame(frames, error)
        path = frame.filename.rpartition("/vllm/")[2]
        place, culprit = f"{path}:{frame.lineno}", _culprit(frames, path)
        raise EngineCrash(name, error, place, frame.line or "", culprit) from error


def _frame_to_blame(frames: StackSummary, error: Exception) -> FrameSummary:
    """The innermost of vLLM's or a plugin's. An installed plugin is among the libraries."""
    theirs = [f for f in frames if not f.filename.startswith(_OURS)] or frames
    own = [f for f in theirs if "/vllm/" in f.filename or not f.filename.startswith(_LIBRARIES)]
    # Under a device's fault are also the simulator's frames.
    of_vllm = [f for f in own if "/vllm/" in f.filename] if isinstance(error, DeviceFault) else ()
    return (of_vllm or own or theirs)[-1]


def _culprit(frames: StackSummary, path: str) -> Literal["scheduler", "connector", "worker"]:
    """`path` is the file that raised. The `tapped_*` functions are in `connectors.base`."""
    if any(f.name.startswith("tapped_") for f in frames) or _CONNECTORS.search(path):
        return "connector"
    if any("/v1/worker/" in f.filename and "kv_conn" not in f.filename for f in frames):
        return "worker"
    return "scheduler"


def _wants_hardware(error: Exception, file: str) -> bool:
    """A GPU server has what vLLM asked for, and the stand-in for its device does not."""
    is_compiled = isinstance(error, ModuleNotFoundError) and not _is_vllms_python(error.name or "")
    return is_compiled or any(part in file for part in _HARDWARE)


def _is_vllms_python(module: str) -> bool:
    return module.startswith("vllm.") and not module.startswith("vllm._")


class _PassedThrough(BaseException):
    """Not an `Exception`, so that vLLM neither handles it nor gets the blame."""


def calling_back(function: Callable[..., T]) -> Callable[..., T]:
    """For our own code that vLLM calls from within `under_test`."""

    def call(*arguments: Any, **options: Any) -> T:
        try:
            return function(*arguments, **options)
        except Exception as error:
            raise _PassedThrough(error) from None

    return call
