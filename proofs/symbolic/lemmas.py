"""True facts about multiples and quotients, which Z3 is slow to think of by itself.

Nearly all that is not linear here is a multiple of a block size, or a quotient by one. With these
facts spelt out for the terms at hand, what is left of a query is mostly linear. They hold for all
integers (a test has Z3 prove them), so adding them changes no answer but `unknown`.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations

import z3

from pagedcheck.proofs.symbolic.terms import make

Pairs = Sequence[tuple[z3.ArithRef, z3.ArithRef]]


def quotient(dividend: z3.ArithRef, unit: z3.ArithRef) -> z3.BoolRef:
    floor = (dividend / unit) * unit
    return z3.Implies(unit > 0, z3.And(floor <= dividend, dividend < floor + unit))


def order(few: z3.ArithRef, many: z3.ArithRef, unit: z3.ArithRef) -> z3.BoolRef:
    return z3.And(
        z3.Implies(z3.And(unit > 0, few < many), few * unit + unit <= many * unit),
        z3.Implies(few == many, few * unit == many * unit),
    )


def monotone(less: z3.ArithRef, more: z3.ArithRef, unit: z3.ArithRef) -> z3.BoolRef:
    return z3.Implies(z3.And(unit > 0, less <= more), less / unit <= more / unit)


def sign(dividend: z3.ArithRef, unit: z3.ArithRef) -> z3.BoolRef:
    is_below = (dividend < unit) == (dividend / unit <= 0)
    return z3.Implies(unit > 0, z3.And(is_below, (dividend >= 0) == (dividend / unit >= 0)))


def multiple(count: z3.ArithRef, dividend: z3.ArithRef, unit: z3.ArithRef) -> z3.BoolRef:
    reaches = (count * unit <= dividend) == (count <= dividend / unit)
    passes = (count * unit + unit <= dividend) == (count < dividend / unit)
    return z3.Implies(unit > 0, z3.And(reaches, passes, (count >= 0) == (count * unit >= 0)))


def comparing(divisions: Pairs, products: Pairs) -> Iterator[z3.BoolRef]:
    """All that it takes to compare quotients and multiples, for a solver that can't multiply.
    Each division is a dividend and a divisor, and each product a count and a unit.
    """
    distinct = {(id(dividend), id(unit)): (dividend, unit) for dividend, unit in divisions}
    for dividend, unit in distinct.values():
        yield make(sign, dividend, unit)
        for other, by in distinct.values():
            if by is unit and other is not dividend:
                yield make(monotone, dividend, other, unit)
        yield from (make(multiple, count, dividend, unit) for count, by in products if by is unit)


def for_terms_of(claims: Sequence[z3.BoolRef]) -> Iterator[z3.BoolRef]:
    # Successive queries share most of their claims, and to walk those takes as long as to solve.
    terms = {term.get_id(): term for claim in claims for term in make(_not_linear, claim)}.values()
    divisions = [term.children() for term in terms if z3.is_idiv(term)]
    products = [term.children() for term in terms if z3.is_mul(term)]
    units = {unit.get_id(): unit for _, unit in divisions}
    for unit in units.values():
        counts = [z3.IntVal(0)]
        for dividend, divisor in divisions:
            if divisor.eq(unit):
                counts.append(dividend / unit)
                yield quotient(dividend, unit)
        counts += [a for pair in products for a, b in permutations(pair) if b.eq(unit)]
        for few, many in permutations({count.get_id(): count for count in counts}.values(), 2):
            yield order(few, many, unit)


def _not_linear(claim: z3.BoolRef) -> list[z3.ExprRef]:
    """Its quotients by an unknown, and its products of two."""
    return [
        term
        for term in _subterms(claim, set())
        if (z3.is_idiv(term) and not z3.is_int_value(term.arg(1)))
        or (z3.is_mul(term) and term.num_args() == 2)
    ]


def _subterms(term: z3.ExprRef, seen: set[int]) -> Iterator[z3.ExprRef]:
    if term.get_id() not in seen:
        seen.add(term.get_id())
        yield term
        for child in term.children():
            yield from _subterms(child, seen)
