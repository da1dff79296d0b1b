"""Proves the theorems about a target, on all cores."""

from collections.abc import Callable, Iterator
from functools import cache

from pagedcheck.proofs.symbolic.theorem import Attempt, Case, Proof, Theorem, attempt, combine
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.properties.workers import Workers
from pagedcheck.reference.backend import ReferenceBackend

Outline = tuple[Theorem, list[int]]
"""A theorem without its cases, which can't leave a worker, and with their numbers."""


def prove_on(
    pool: Workers, is_wanted: Callable[[Theorem], object] = lambda _: True
) -> Iterator[tuple[Theorem, Proof]]:
    theorems = [each for each in pool.submit(outlines).result() if is_wanted(each[0])]
    numbers = dict.fromkeys(number for _, cases in theorems for number in cases)
    attempts = {number: pool.submit(attempt_case, number) for number in numbers}
    for theorem, cases in theorems:
        yield theorem, combine((attempts[number].result() for number in cases), theorem.facts)


def outlines(runner: Runner) -> list[Outline]:
    return _numbered(runner.target)[0]


def attempt_case(runner: Runner, number: int) -> Attempt:
    return attempt(_numbered(runner.target)[1][number])


def theorems_about(target: Target) -> list[Theorem]:
    if target.tree is not None:
        from pagedcheck.proofs.vllm_functions import THEOREMS

        return THEOREMS

    from pagedcheck.proofs import arithmetic
    from pagedcheck.proofs.reference import induction, warm_up
    from pagedcheck.reference.mutants import MUTANTS

    backend = MUTANTS[target.mutant].backend if target.mutant else ReferenceBackend()
    of_reference = *induction.theorems(backend.engine_type), *warm_up.theorems(backend.guards)
    return [*of_reference, *arithmetic.THEOREMS]


@cache
def _numbered(target: Target) -> tuple[list[Outline], list[Case]]:
    """A case that several theorems share gets one number, and is proved once."""
    theorems = theorems_about(target)
    cases = {id(case): case for theorem in theorems for case in theorem.cases}
    numbers = {key: number for number, key in enumerate(cases)}
    bare = [(t._replace(cases=()), [numbers[id(case)] for case in t.cases]) for t in theorems]
    return bare, list(cases.values())
