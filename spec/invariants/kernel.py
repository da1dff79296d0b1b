"""These are about one launch of a kernel and not about an episode. `kernels/judge.py` runs them."""

from pagedcheck.spec.invariants.base import Invariant


class EqualsReference(Invariant):
    """A kernel writes what its reference does and nothing else: integers exactly, floats to a
    tolerance.
    """

    name = "kernel.equals-reference"


class InBounds(Invariant):
    """Every load and store stays inside the tensor that its pointer came from."""

    name = "kernel.in-bounds"


class AnyOrder(Invariant):
    """A launch gives the same result with its programs in reverse order."""

    name = "kernel.any-order"


class DropsPlaceholders(Invariant):
    """A placeholder draft is never accepted, and never becomes an input id or a drafter's token."""

    name = "kernel.drops-placeholders"


class KeepsDistribution(Invariant):
    """Rejection sampling emits tokens with the target model's distribution, padded or not."""

    name = "kernel.keeps-distribution"
