"""Starts the observers of one node, and lists for each hook those that have it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from pagedcheck.spec.invariants import INVARIANTS
from pagedcheck.spec.invariants.base import Invariant, Observer

Hooks = Mapping[str, Sequence[Callable[..., None]]]

_HOOKS = [name for name in vars(Observer) if name.startswith(("on_", "before_"))]
_OF_STEPS = ["on_step", "on_retire"]
_PUBLIC_HOOKS = ["on_step", "on_output", "on_idle"]


@cache
def _is_a_users(kind: Any) -> bool:
    """Its other methods are its own, even where they have the name of one of ours."""
    return issubclass(kind, Invariant) and kind not in INVARIANTS


@cache
def _inspect(kind: Any) -> tuple[list[str], list[str]]:
    """The hooks that it has, and those of our attributes' names that it uses for itself."""
    names = _PUBLIC_HOOKS if _is_a_users(kind) else _HOOKS
    hooks = [name for name in names if getattr(kind, name) is not getattr(Observer, name)]
    given = Observer.__annotations__.keys() - vars(Observer).keys()
    if _is_a_users(kind) or kind._sees_empty_steps:
        hooks += [f"{name} if empty" for name in hooks if name in _OF_STEPS]
    return hooks, [name for name in given if hasattr(kind, name)]


def start_observers(kinds: Iterable[Any], **attributes: object) -> Hooks:
    hooks: dict[str, list[Callable[..., None]]] = defaultdict(list)
    for kind in kinds:
        if not (_is_a_users(kind) or kind.applies_to(attributes["layout"])):
            continue
        observer, (overridden, taken) = kind.__new__(kind), _inspect(kind)
        vars(observer).update(attributes)
        for name in taken:
            delattr(observer, name)
        observer.__init__()
        # These two are promised to users, whatever their own class or `__init__` has put there.
        observer.config, observer.node = attributes["config"], attributes["node"]
        for name in overridden:
            hooks[name].append(getattr(observer, name.removesuffix(" if empty")))
    return hooks
