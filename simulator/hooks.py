"""Starts the observers of one node, and lists for each hook those that have it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from pagedcheck.spec.invariants import INVARIANTS
from pagedcheck.spec.invariants.base import Invariant, Observer

Hooks = Mapping[str, Sequence[Callable[..., None]]]
"""By a hook's name. A step that tells the worker nothing goes to "on_step if empty" and "on_retire
if empty", which leave out the observers that have no use for it."""

_HOOKS = [name for name in vars(Observer) if name.startswith(("on_", "before_"))]
_STEP_HOOKS = ["on_step", "on_retire"]
PUBLIC_HOOKS = ["on_step", "on_output", "on_idle"]


@cache
def _is_user_invariant(kind: Any) -> bool:
    return issubclass(kind, Invariant) and kind not in INVARIANTS


@cache
def _hooks_of(kind: Any) -> list[str]:
    """A user's other methods are its own, even where they have the name of a private hook."""
    names = PUBLIC_HOOKS if _is_user_invariant(kind) else _HOOKS
    hooks = [name for name in names if getattr(kind, name) is not getattr(Observer, name)]
    if _is_user_invariant(kind) or kind._sees_empty_steps:
        hooks += [f"{name} if empty" for name in hooks if name in _STEP_HOOKS]
    return hooks


@cache
def _clashing_attributes(kind: Any) -> list[str]:
    """The attributes that we give each observer, and whose names this class uses for its own."""
    given = Observer.__annotations__.keys() - vars(Observer).keys()
    return [name for name in given if hasattr(kind, name)]


def start_observers(kinds: Iterable[Any], **attributes: object) -> Hooks:
    hooks: dict[str, list[Callable[..., None]]] = defaultdict(list)
    for kind in kinds:
        if not (_is_user_invariant(kind) or kind.applies_to(attributes["layout"])):
            continue
        # The attributes come first, so that `__init__` can read them and needs no arguments.
        observer = kind.__new__(kind)
        vars(observer).update(attributes)
        for name in _clashing_attributes(kind):
            delattr(observer, name)
        observer.__init__()
        # These two are promised to users, whatever their own class or `__init__` has put there.
        observer.config, observer.node = attributes["config"], attributes["node"]
        for name in _hooks_of(kind):
            hooks[name].append(getattr(observer, name.removesuffix(" if empty")))
    return hooks
