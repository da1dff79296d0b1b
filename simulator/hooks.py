"""Starts the observers of one node, and lists for each hook those that have it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from pagedcheck.spec.invariants.base import Observer

Hooks = Mapping[str, Sequence[Callable[..., None]]]

_HOOKS = [name for name in vars(Observer) if name.startswith(("on_", "before_"))]


@cache
def _inspect(kind: Any) -> tuple[list[str], list[str]]:
    """The hooks that it has, and those of our attributes' names that it uses for itself."""
    hooks = [name for name in _HOOKS if getattr(kind, name) is not getattr(Observer, name)]
    given = Observer.__annotations__.keys() - vars(Observer).keys()
    return hooks, [name for name in given if hasattr(kind, name)]


def start_observers(kinds: Iterable[Any], **attributes: object) -> Hooks:
    hooks: dict[str, list[Callable[..., None]]] = {name: [] for name in _HOOKS}
    for kind in kinds:
        observer, (overridden, taken) = kind.__new__(kind), _inspect(kind)
        vars(observer).update(attributes)
        for name in taken:
            delattr(observer, name)
        observer.__init__()
        # These two are promised to users, whatever their own class or `__init__` has put there.
        observer.config, observer.node = attributes["config"], attributes["node"]
        for name in overridden:
            hooks[name].append(getattr(observer, name))
    return hooks
