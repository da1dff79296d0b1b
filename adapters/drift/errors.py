"""Sorts exceptions: vLLM refuses a configuration, or the adapter has lost track of it."""

import dis
import re
import traceback
from pathlib import Path

from pagedcheck.adapters.drift.usage import ADAPTERS
from pagedcheck.spec.errors import ASSERTS, MOVED, REFUSES, Unsupported

PLUGIN_PACKAGES: set[str] = set()
"""A user's connector may refuse a configuration as vLLM does."""
_WRONG_SHAPE = ("missing", "unexpected_keyword_argument", "extra_forbidden")
"""pydantic's words for a call that does not fit the class, as against a value that it dislikes."""


def _our_last_file(error: BaseException) -> Path | None:
    files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
    ours = [path for path in files if ADAPTERS in path.parents and path.parent.name != "drift"]
    return next((path for path in reversed(ours) if path.stem not in ("crashes", "compat")), None)


def is_the_adapters(error: BaseException) -> bool:
    """As against the simulator's, or that of a user's invariant or translator."""
    return (file := _our_last_file(error)) is not None and file.stem != "custom"


def moved(error: BaseException) -> str:
    """The reason why nothing could be checked, with the file of ours to mend."""
    last, file = Path(traceback.extract_tb(error.__traceback__)[-1].filename), _our_last_file(error)
    where = f"adapters/{file.relative_to(ADAPTERS)}" if file else last.name
    what = f"{type(error).__name__}: {_gist(error)}"
    return f"{MOVED}: {what} (in {last.name}). Mend {where}"


def at_start_up(error: Exception) -> Unsupported:
    """A refusal only if vLLM's validation raised it. Anything else is a stand-in that misfits."""
    cause: BaseException | None = error
    if hasattr(error, "errors"):  # pydantic wraps what a validator raises.
        details = error.errors()[0]
        cause = details.get("ctx", {}).get("error")
        if not isinstance(cause, BaseException):
            is_refusal = details["type"] not in _WRONG_SHAPE
            return Unsupported(f"{REFUSES}: {_gist(error)}" if is_refusal else moved(error))
    assert cause is not None
    kinds = (ValueError, NotImplementedError, AssertionError, RuntimeError, ImportError)
    if isinstance(cause, kinds) and _is_raised_by_vllm(cause):
        how = ASSERTS if isinstance(cause, AssertionError) else REFUSES
        return Unsupported(f"{how}: {_gist(cause)}")
    return Unsupported(moved(error))


def _is_raised_by_vllm(error: BaseException) -> bool:
    """By a `raise` or an `assert`, and not by an operation that happened to fail."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None:
        return False
    package = last.tb_frame.f_globals.get("__name__", "").partition(".")[0]
    is_vllm = package == "vllm" or package in PLUGIN_PACKAGES
    return is_vllm and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _gist(error: BaseException) -> str:
    """One line, without the numbers that would make each one look different."""
    text = str(error) or traceback.extract_tb(error.__traceback__)[-1].line or ""
    lines = [line.strip() for line in text.splitlines()] or [type(error).__name__]
    # pydantic puts a heading of its own first, and the whole input last.
    line = " ".join(lines[1:3]) if "validation error" in lines[0] else lines[0]
    gist = line.split(" [type=")[0].removeprefix("Value error, ")
    return re.sub(r"(?<![\w.])\d[\d.]*\b", "n", gist)[:160]
