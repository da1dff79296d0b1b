"""Mutants: small variants of the reference, each of which the search must catch.

They show that every check can fail. The reference itself carries no bug switches.
"""

from pagedcheck.reference.mutants import caching, connectors, scheduling, warm_up
from pagedcheck.reference.mutants.registry import MUTANTS, Mutant

__all__ = ["MUTANTS", "Mutant", "caching", "connectors", "scheduling", "warm_up"]
