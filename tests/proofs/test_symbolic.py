"""The prover itself: symbolic runs mean what Python means, and doubt is never a proof."""

import builtins
import operator

import pytest
import z3
from hypothesis import given
from hypothesis import strategies as st
from profiles import examples

from pagedcheck.proofs.symbolic import lemmas
from pagedcheck.proofs.symbolic.execution import Int, explore, merged, term_of
from pagedcheck.proofs.symbolic.logic import (
    Natural,
    Positive,
    assume,
    implies,
    item_at,
    list_of,
    negate,
    run_of,
)
from pagedcheck.proofs.symbolic.theorem import Case, Theorem, prove


def replaced(items, start, stop):
    items[start:stop] = [5, 6]
    return items


def index_of(value, items):
    return items.index(value) if value in items else -1


FUNCTIONS = [
    operator.floordiv,
    operator.mod,
    lambda a, b: -(a // -b) * 3 - 7 % b,
    lambda a, b: min(a, b, 2) + max(a, -b) + min(n for n in (a, b)),
    lambda a, b: (a and b) or 5,
    lambda a, b: 1 if 0 < a <= b != 3 else a + (a > b),
    lambda a, b: implies(a > 0, b > 0) ^ implies(True, a == b) | negate(implies(a < b, False)),
    lambda a, b: len(list_of(max(a, 0))[:b]),
    lambda a, b: item_at((run_of(3, 1, max(a, 0)) + [0] * b)[b:a][::-1], 1),
    lambda a, b: ([7] + run_of(9, -1, max(a, 0)) + [7] * b)[1:].count(7),
    lambda a, b: index_of(2, run_of(0, 1, max(a, 0)) + [2] * b),
    lambda a, b: item_at(replaced(run_of(1, 1, max(a, 0)), b, a - 2), 2),
    lambda a, b: sum(merged(lambda: (a // b if a > b else b, a < 0))[:1]),
]


@examples(250)
@given(st.sampled_from(FUNCTIONS), st.integers(-9, 9), st.integers(-9, 9))
def test_exactly_one_path_fits_any_values_and_gives_what_python_gives(function, a, b):
    x, y = z3.Ints("x y")

    def at(term):
        return z3.simplify(z3.substitute(term, (x, z3.IntVal(a)), (y, z3.IntVal(b))))

    paths = explore(lambda: function(Int(x), Int(y)))
    [path] = [path for path in paths if all(z3.is_true(at(c)) for c in path.conditions)]
    try:
        expected = function(a, b)
    except ZeroDivisionError:
        assert isinstance(path.error, ZeroDivisionError)
    else:
        assert at(term_of(path.value)).eq(term_of(expected))


def test_the_lemmas_hold_for_all_integers():
    a, b, unit = z3.Ints("a b unit")
    of_two = (lemma(a, b, unit) for lemma in (lemmas.order, lemmas.monotone, lemmas.multiple))
    for lemma in (lemmas.quotient(a, unit), lemmas.sign(a, unit), *of_two):
        solver = z3.Solver()
        solver.add(z3.Not(lemma))
        assert solver.check() == z3.unsat


def rare(n: Natural, size: Positive):
    return (n != 123_456_789) | (size != 512)


def divides_by_zero(n: Natural):
    return 5 // n <= 5


def vacuous(n: Natural):
    assume(n < 0, "never")
    return n == 1


def loops(n: Natural):
    while n > 0:
        n -= 1
    return n == 0


def wants_a_plain_integer(n: Natural):
    return len(range(n)) == n


def differs_when_symbolic(n: Natural):
    return isinstance(n, int)


def holds_only_when_symbolic(n: Natural):
    assume(n == 3)
    return not isinstance(n, int)


def breaks_only_on_integers(n: Natural):
    return not isinstance(n, int) or n.renamed


def fermat(a: Positive, b: Positive, c: Positive):
    return a * a * a + b * b * b != c * c * c


@pytest.mark.parametrize(
    ("claim", "result", "detail"),
    [
        (rare, "refuted", "false for n=123456789, size=512"),
        (divides_by_zero, "refuted", "raises ZeroDivisionError for n=0"),
        (vacuous, "unknown", "no values were found that meet its assumptions"),
        (loops, "unknown", "a loop with no bound"),
        (wants_a_plain_integer, "unknown", "can't be run: TypeError"),
        (differs_when_symbolic, "unknown", "does not replay"),
        (holds_only_when_symbolic, "refuted", "false for n=3"),
        (breaks_only_on_integers, "unknown", "can't be run: AttributeError"),
        (fermat, "unknown", "resource limit"),
    ],
)
def test_what_is_not_proved(claim, result, detail, monkeypatch):
    monkeypatch.setattr("pagedcheck.proofs.symbolic.solver.RESOURCE_LIMIT", 100_000)
    monkeypatch.setattr("pagedcheck.proofs.symbolic.execution.MAX_BRANCHES", 10)
    usual = builtins.min, builtins.len
    proof = prove(Theorem("", "", (Case.of(claim),)))
    assert proof.result == result and detail in proof.detail
    assert (builtins.min, builtins.len) == usual
