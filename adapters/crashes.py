"""Tells vLLM's exceptions from pagedcheck's own."""

import re
import sysconfig
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from traceback import FrameSummary, StackSummary
from typing import Any, TypeVar

from pagedcheck.spec.protocols.engine import DeviceFault, EngineCrash, Hang, Part

T = TypeVar("T")

_PACKAGE = Path(__file__).parents[1]
_OURS = tuple(str(_PACKAGE / name) for name in ("adapters", "kernels"))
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
        hang.call, (_, hang.culprit) = name, blame(traceback.extract_tb(hang.__traceback__))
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
        path = _path_in_vllm(frame) or frame.filename
        place, culprit = f"{path}:{frame.lineno}", _culprit(frames, path)
        raise EngineCrash(name, error, place, frame.line or "", culprit) from error


def blame(frames: Sequence[FrameSummary]) -> tuple[str, Part]:
    """Of a call that never came back: its innermost line in vLLM or a plugin, and whose it is."""
    place = in_vllm = ""
    for frame in frames:
        if path := _path_in_vllm(frame):
            place = in_vllm = f"{path}:{frame.lineno}"
        elif not frame.filename.startswith((str(_PACKAGE), *_LIBRARIES)):
            place = f"{frame.filename}:{frame.lineno}"
    return place, _culprit(frames, in_vllm)


def _path_in_vllm(frame: FrameSummary) -> str:
    """Empty for any other file. An environment often lies in a folder that is named vllm too."""
    file = frame.filename
    for folder in (str(_PACKAGE), *_LIBRARIES):
        file = file.removeprefix(folder)
    _, found, path = file.rpartition("/vllm/")
    return path if found else ""


def _frame_to_blame(frames: StackSummary, error: Exception) -> FrameSummary:
    """The innermost of vLLM's or a plugin's. An installed plugin is among the libraries."""
    theirs = [f for f in frames if not f.filename.startswith(_OURS)] or frames
    own = [f for f in theirs if _path_in_vllm(f) or not f.filename.startswith(_LIBRARIES)]
    # Under a device's fault are also the simulator's frames.
    of_vllm = [f for f in own if _path_in_vllm(f)] if isinstance(error, DeviceFault) else ()
    return (of_vllm or own or theirs)[-1]


def _culprit(frames: Sequence[FrameSummary], path: str) -> Part:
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
