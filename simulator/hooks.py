"""Starts the observers of one node, and lists for each hook those that have it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial

from pagedcheck.spec.invariants.base import Observer

_HOOKS = [name for name in vars(Observer) if name.startswith(("on_", "before_"))]


@cache
def _overridden(kind: type) -> list[str]:
    return [name for name in _HOOKS if getattr(kind, name) is not getattr(Observer, name)]


@cache
def _own_names(kind: type) -> frozenset[str]:
    """A user's class may have had one of our attributes' names before we did."""
    return frozenset(filter(partial(hasattr, kind), Observer.__annotations__)) - {"config", "node"}


Hooks = Mapping[str, Sequence[Callable[..., None]]]


def start_observers(kinds: Iterable[type[Observer]], **attributes: object) -> Hooks:
    hooks: dict[str, list[Callable[..., None]]] = {name: [] for name in _HOOKS}
    for kind in kinds:
        observer = kind.__new__(kind)
        vars(observer).update(attributes)
        for name in _own_names(kind):
            delattr(observer, name)
        kind.__init__(observer)
        for name in _overridden(kind):
            hooks[name].append(getattr(observer, name))
    return hooks
