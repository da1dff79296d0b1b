"""Broken twins: small variants of the reference, each of which the search must catch.

They show that every check can fail. The reference itself carries no bug switches.
"""

from pagedcheck.reference.twins import caching, connectors, scheduling, warm_up
from pagedcheck.reference.twins.registry import TWINS, Twin

__all__ = ["TWINS", "Twin", "caching", "connectors", "scheduling", "warm_up"]
