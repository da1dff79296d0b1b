"""A user's invariant is refused if it could not fail, since it would then always hold."""

import difflib
import inspect

from pagedcheck.adapters.trees.plugins import resolve
from pagedcheck.simulator.hooks import PUBLIC_HOOKS
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.invariants.base import Invariant, Observer


def load_invariant(name: str) -> type[Invariant]:
    found = resolve(name)
    if not (isinstance(found, type) and issubclass(found, Invariant)):
        raise UsageError(f"{name!r} is not a subclass of pagedcheck.Invariant.")
    if not isinstance(getattr(found, "name", None), str):
        raise UsageError(f'{name!r} needs a name, such as name = "mine.small-steps".')
    own = {
        method: function
        for method, function in inspect.getmembers(found, inspect.isfunction)
        if function is not getattr(Invariant, method, None)
    }
    called = {word for function in own.values() for word in function.__code__.co_names}
    for method in sorted(own.keys() - {*PUBLIC_HOOKS, *called}):
        cutoff = 0 if method.startswith(("on_", "before_")) else 0.8
        if close := difflib.get_close_matches(method.lower(), PUBLIC_HOOKS, 1, cutoff):
            raise UsageError(f"{name!r} has {method}, which is no hook. Did you mean {close[0]}?")
    if all(getattr(found, hook) is getattr(Observer, hook) for hook in PUBLIC_HOOKS):
        raise UsageError(f"{name!r} overrides no hook, such as on_step, so it checks nothing.")
    return found
