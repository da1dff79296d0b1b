"""The theorems about a target. This runs next to the code under proof."""

from functools import cache

from pagedcheck.proofs import arithmetic
from pagedcheck.proofs.reference import induction, warm_up
from pagedcheck.proofs.symbolic.theorem import Case, Theorem
from pagedcheck.properties.target import Target
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.reference.mutants import MUTANTS


def theorems_about(target: Target) -> list[Theorem]:
    if target.tree is not None:
        from pagedcheck.proofs.vllm_functions import THEOREMS

        return THEOREMS
    backend = MUTANTS[target.mutant].backend if target.mutant else ReferenceBackend()
    of_reference = *induction.theorems(backend.engine_type), *warm_up.theorems(backend.guards)
    return [*of_reference, *arithmetic.THEOREMS]


@cache
def numbered(target: Target) -> tuple[list[tuple[Theorem, list[int]]], list[Case]]:
    """A case that several theorems share gets one number, and is proved once."""
    theorems = theorems_about(target)
    cases = {id(case): case for theorem in theorems for case in theorem.cases}
    numbers = {key: number for number, key in enumerate(cases)}
    outlines = [(t._replace(cases=()), [numbers[id(case)] for case in t.cases]) for t in theorems]
    return outlines, list(cases.values())
