"""What must hold: a class for each invariant, named `family.claim`, in the files listed here."""

from importlib import import_module

from pagedcheck.spec.invariants.base import Invariant


def _declared_in(*modules: str) -> tuple[type[Invariant], ...]:
    members = (vars(import_module(f".{name}", __name__)).values() for name in modules)
    classes = (each for found in members for each in found if isinstance(each, type))
    return tuple(each for each in classes if issubclass(each, Invariant) and "name" in vars(each))


# The hooks of one kind run in this order. A malformed step is reported as such before anything
# tries to follow its tables.
INVARIANTS = _declared_in(
    "headline", "step", "settings", "connector", "transfers", "runner", "content"
)
INVARIANTS += _declared_in(
    "ownership", "progress", "holding", "output", "cache", "reuse", "events", "stats"
)

CATALOGUE = {each.name: each.claim() for each in INVARIANTS}
KERNEL_CATALOGUE = {each.name: each.claim() for each in _declared_in("kernel")}
