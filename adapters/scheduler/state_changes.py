"""Sees which line of vLLM changes a block or a request, by hooking writes to their attributes.

That slows every step, so it is on only while a trace is replayed with a journal.
"""

import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any
from unittest.mock import patch

from msgspec.structs import replace
from vllm.v1.core.kv_cache_utils import KVCacheBlock
from vllm.v1.request import Request

from pagedcheck.adapters.drift import vocabulary
from pagedcheck.adapters.scheduler.engine import VllmEngine
from pagedcheck.spec.protocols.engine import EngineCrash
from pagedcheck.spec.protocols.state_changes import LAST_CALL, LAST_SEEN, Frame, StateChange

NEEDED_BY = ()
"""A name that is lost here costs some rows of a report, and no check."""
_NOT_UNDER_TEST = frozenset({"pagedcheck", "pagedcopy", *sys.stdlib_module_names})
Described = tuple[str, int | None]


def _references(block: Any, old: int, new: int) -> Described:
    if new > old:
        return "allocated" if old <= 0 and block.block_hash is None else "shared", new
    return "freed" if new == 0 else "released" if new > 0 else "freed again", new


_OF_BLOCKS: dict[str, Callable[[Any, Any, Any], Described]] = {
    "ref_cnt": _references,
    "block_hash": lambda _, old, new: ("uncached" if new is None else "cached", None),
}
_OF_REQUESTS: dict[str, Callable[[Any, Any, Any], Described]] = {
    "status": lambda _, old, new: (new.name, None),
    "num_computed_tokens": lambda _, old, new: ("advanced" if new > old else "wound back", new),
}


@contextmanager
def watching(tell: Callable[[StateChange], None]) -> Iterator[None]:
    blocks, requests = _hooked(KVCacheBlock, _OF_BLOCKS, tell), _hooked(Request, _OF_REQUESTS, tell)
    with blocks, requests, _last_calls(tell):
        try:
            yield
        except BaseException as end:  # A hang is no `Exception`.
            frames = list(traceback.walk_tb(end.__traceback__))
            if isinstance(end, EngineCrash):
                frames += traceback.walk_tb(end.error.__traceback__)
            what = "raises" if isinstance(end, EngineCrash) else "spins"
            if (change := _change(None, (what, None), reversed(frames))) and change.stack:
                tell(change)
            raise


@contextmanager
def _last_calls(tell: Callable[[StateChange], None]) -> Iterator[None]:
    """What each engine's steps did last about each request. In a stall, nothing changes."""
    calls: dict[str, dict[str, StateChange]] = {}

    def profile(frame: FrameType, event: str, _: object) -> None:
        if event != "call":
            return
        code, caller = frame.f_code, frame.f_back
        if code is VllmEngine.schedule.__code__:
            node = frame.f_locals["self"].layout.name
            calls[node] = {r: replace(c, what=LAST_SEEN) for r, c in calls.get(node, {}).items()}
        elif caller and caller.f_code.co_name == "schedule" and code.co_name[0] != "<":
            request = _request_in(frame)
            if request is not None and frame.f_locals.get("self") is not request:
                frames = [(frame, code.co_firstlineno), *traceback.walk_stack(caller)]
                if (call := _change(request, (LAST_CALL, None), frames)) and call.stack:
                    latest = calls.setdefault(call.node, {})
                    latest.pop(call.request, None)  # So that it comes last.
                    latest[call.request] = replace(call, in_schedule=False)

    previous = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(previous)
        for call in (call for of_node in calls.values() for call in of_node.values()):
            tell(call)


def _hooked(
    kind: type, watched: dict[str, Callable[..., Described]], tell: Callable[[StateChange], None]
) -> Any:
    write: Any = kind.__setattr__

    def hook(subject: Any, name: str, new: Any) -> None:
        # Some releases keep the value in a private attribute, behind a property.
        describe = watched.get(name.lstrip("_"))
        is_stored = not isinstance(getattr(kind, name, None), property)
        if describe and is_stored and (old := getattr(subject, name, new)) != new:
            frames = traceback.walk_stack(sys._getframe(1))
            if change := _change(subject, describe(subject, old, new), frames):
                tell(change)
        write(subject, name, new)

    return patch.object(kind, "__setattr__", hook)


def _change(
    subject: Any, described: Described, frames: Iterable[tuple[FrameType, int]]
) -> StateChange | None:
    """`frames` run outwards. None if no engine is among them, or the block is of another pool."""
    is_block = isinstance(subject, KVCacheBlock)
    request = None if is_block else subject
    stack: list[Frame] = []
    engine, calls, depth = None, set(), 0
    for frame, line in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_UNDER_TEST:
            code = frame.f_code
            stack.append(Frame(_short(code.co_filename), line, code.co_name))
            request = request or _request_in(frame)
        elif isinstance(owner := frame.f_locals.get("self"), VllmEngine):
            engine, depth = owner, len(stack)  # What lies further out has only called us.
            calls.add(frame.f_code.co_name)
    if engine is None or (is_block and not engine.pool.owns(subject)):
        return None
    name, block = request.request_id if request else "", subject.block_id if is_block else None
    what, count = described
    node, in_schedule = engine.layout.name, "schedule" in calls
    return StateChange(node, what, name, block, tuple(stack[:depth]), in_schedule, count)


def _request_in(frame: FrameType) -> Any:
    """An argument if there is one, since those come first."""
    return next((each for each in frame.f_locals.values() if isinstance(each, Request)), None)


def _short(file: str) -> str:
    for root in (vocabulary.current().root, os.getcwd()):
        if Path(file).is_relative_to(root):
            return Path(file).relative_to(root).as_posix()
    return file
