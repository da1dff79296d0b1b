"""What must hold: a file for each family, and a class for each invariant, named `family.claim`."""

from types import ModuleType

from pagedcheck.spec.invariants import (
    cache,
    connector,
    content,
    events,
    headline,
    holding,
    kernel,
    output,
    ownership,
    progress,
    reuse,
    settings,
    stats,
    step,
)
from pagedcheck.spec.invariants.base import Invariant


def _declared_in(*modules: ModuleType) -> tuple[type[Invariant], ...]:
    found = (each for module in modules for each in vars(module).values() if isinstance(each, type))
    return tuple(each for each in found if issubclass(each, Invariant) and "name" in vars(each))


# The hooks of one kind run in this order. A malformed step is reported as such before anything
# tries to follow its tables.
INVARIANTS = _declared_in(headline, step, settings, connector, content, ownership, progress)
INVARIANTS += _declared_in(holding, output, cache, reuse, events, stats)

CATALOGUE = {each.name: each.claim() for each in INVARIANTS}
KERNEL_CATALOGUE = {each.name: each.claim() for each in _declared_in(kernel)}
