"""Starts the observers of one node, and lists for each hook those that have it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from traceback import FrameSummary, extract_tb
from typing import Any

from pagedcheck.spec.errors import CouldNotCheck
from pagedcheck.spec.invariants import INVARIANTS
from pagedcheck.spec.invariants.base import Invariant, Observer
from pagedcheck.spec.protocols.engine import Hang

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
        is_users = _is_user_invariant(kind)
        if not (is_users or kind.applies_to(attributes["layout"])):
            continue
        # The attributes come first, so that `__init__` can read them and needs no arguments.
        observer = kind.__new__(kind)
        vars(observer).update(attributes)
        for name in _clashing_attributes(kind):
            delattr(observer, name)
        if is_users:
            _call_user_hook(observer.__init__)
        else:
            observer.__init__()
        # These two are promised to users, whatever their own class or `__init__` has put there.
        observer.config, observer.node = attributes["config"], attributes["node"]
        for name in _hooks_of(kind):
            hook = getattr(observer, name.removesuffix(" if empty"))
            hooks[name].append(partial(_call_user_hook, hook) if is_users else hook)
    return hooks


def _call_user_hook(hook: Callable[..., None], *observation: object) -> None:
    """What is no `Exception` would otherwise pass for a hang or a death of the scheduler."""
    try:
        hook(*observation)
    except (Exception, KeyboardInterrupt):
        raise
    except BaseException as end:
        raises = f"raises {type(end).__name__} ({end}), where it should call self.fail"
        what = "does not return" if isinstance(end, Hang) else raises
        blame_user_hook(extract_tb(end.__traceback__), what)
        raise


def blame_user_hook(frames: Sequence[FrameSummary], what: str) -> None:
    """Raises `CouldNotCheck` if these frames lie in a user's invariant."""
    for caller, hook in pairwise(frames):
        if caller.name == _call_user_hook.__name__:
            place = f"{hook.filename}:{hook.lineno}"
            raise CouldNotCheck(f"Your invariant's {hook.name}, at {place}, {what}.") from None
