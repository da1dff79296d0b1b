"""Lists what a scheduler keeps in host memory, by its structure and not by its field names."""

from collections import deque
from collections.abc import Collection
from typing import Any

from vllm.v1.core.kv_cache_utils import KVCacheBlock
from vllm.v1.request import Request

from pagedcheck.spec.protocols.reports import Container

NEEDED_BY = ("host-memory",)
_OWN_MODULES = ("vllm.v1.core.", "vllm.v1.hisparse.", "vllm.v1.metrics.")
"""Those of its managers. Configs do not change, and a connector's store is meant to grow."""
_CONTAINERS = (dict, list, set, frozenset, deque, tuple)
_LEAVES = frozenset({int, bool, float, bytes, type(None), KVCacheBlock})


def containers_of(scheduler: Any, requests: Collection[str]) -> list[Container]:
    """`requests` names all that it has ever been given."""
    found = []
    seen = {id(scheduler)}
    pending = deque(_fields("scheduler", scheduler))
    while pending:
        path, item = pending.popleft()
        if type(item) in _LEAVES or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, _CONTAINERS):
            members = [*item, *item.values()] if isinstance(item, dict) else item
            members = [member for member in members if type(member) not in _LEAVES]
            names = [m.request_id if isinstance(m, Request) else m for m in members]
            held = [name for name in names if isinstance(name, str) and name in requests]
            found.append(Container(path, len(item), held))
            pending.extend((f"{path}[...]", member) for member in members)
        if type(item).__module__.startswith(_OWN_MODULES):
            pending.extend(_fields(path, item))
    return found


def _fields(path: str, item: Any) -> list[tuple[str, Any]]:
    names = (*getattr(item, "__dict__", ()), *getattr(item, "__slots__", ()))
    values = ((name, getattr(item, name, None)) for name in names)
    return [(f"{path}.{name}", value) for name, value in values if type(value) not in _LEAVES]
