"""Lists what a scheduler or a model runner keeps in host memory, by structure and not by name."""

from collections import deque
from collections.abc import Collection, Iterator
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
    return [
        Container(path, len(item), _requests_among(members, requests))
        for path, item, members in _walk("scheduler", scheduler, _OWN_MODULES)
    ]


def entries_of(model_runner: Any, requests: Collection[str]) -> list[Container]:
    """Only the entries for those requests count. Its tables are sized by graphs and buffers."""
    walk = _walk("model_runner", model_runner, ("vllm.v1.worker.gpu.",))
    found = ((path, _requests_among(members, requests)) for path, _, members in walk)
    return [Container(path, len(held), held) for path, held in found if held]


def _requests_among(members: list[Any], requests: Collection[str]) -> list[str]:
    names = (each.request_id if isinstance(each, Request) else each for each in members)
    return [name for name in names if isinstance(name, str) and name in requests]


def _walk(name: str, root: Any, modules: tuple[str, ...]) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each container, with its path and its members."""
    seen = {id(root)}
    pending = deque(_fields(name, root))
    while pending:
        path, item = pending.popleft()
        if type(item) in _LEAVES or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, _CONTAINERS):
            members = [*item, *item.values()] if isinstance(item, dict) else item
            members = [member for member in members if type(member) not in _LEAVES]
            yield path, item, members
            pending.extend((f"{path}[...]", member) for member in members)
        if type(item).__module__.startswith(modules):
            pending.extend(_fields(path, item))


def _fields(path: str, item: Any) -> list[tuple[str, Any]]:
    names = (*getattr(item, "__dict__", ()), *getattr(item, "__slots__", ()))
    values = ((name, getattr(item, name, None)) for name in names)
    return [(f"{path}.{name}", value) for name, value in values if type(value) not in _LEAVES]
