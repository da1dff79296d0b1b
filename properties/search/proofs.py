"""Proves theorems on all cores."""

from collections.abc import Callable, Iterator

from pagedcheck.proofs.symbolic.theorem import Proof, Theorem, combine
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.workers import Workers


def prove_on(
    pool: Workers, is_wanted: Callable[[Theorem], object] = lambda _: True
) -> Iterator[tuple[Theorem, Proof]]:
    theorems = [each for each in pool.submit(Runner.theorems).result() if is_wanted(each[0])]
    numbers = dict.fromkeys(number for _, cases in theorems for number in cases)
    attempts = {number: pool.submit(Runner.attempt, number) for number in numbers}
    for theorem, cases in theorems:
        yield theorem, combine((attempts[number].result() for number in cases), theorem.facts)
