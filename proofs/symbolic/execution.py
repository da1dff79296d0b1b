"""Symbolic integers for unmodified Python. A function runs once for each way through its branches.

`Int` has Python's integer semantics, floor division included. What it can't express, such as a
`range` over a symbolic bound, raises `TypeError`: a value is never silently made concrete.
"""

import builtins
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple, cast

import z3

from pagedcheck.proofs.symbolic import terms
from pagedcheck.proofs.symbolic.lists import Progression, SymbolicList
from pagedcheck.proofs.symbolic.logic import Excluded
from pagedcheck.proofs.symbolic.solver import LinearSolver
from pagedcheck.proofs.symbolic.terms import make

MAX_PATHS = 5_000
MAX_BRANCHES = 100


class TooManyPaths(BaseException):
    """Not an `Exception`, so that the code under proof does not swallow it."""


class Crossing(NamedTuple):
    """A comparison or a division: a place where a function's result changes its nature."""

    conditions: tuple[z3.BoolRef, ...]
    """What it takes to get there."""
    left: z3.ArithRef
    right: z3.ArithRef
    is_division: bool


@dataclass
class Path:
    """One way through a function."""

    conditions: list[z3.BoolRef] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    crossings: list[Crossing] = field(default_factory=list)
    products: list[tuple[z3.ArithRef, z3.ArithRef]] = field(default_factory=list)
    value: Any = None
    error: Exception | None = None

    @property
    def divisions(self) -> list[tuple[z3.ArithRef, z3.ArithRef]]:
        return [(each.left, each.right) for each in self.crossings if each.is_division]


class _Run:
    """Repeats the branches of an earlier run, then takes new ones and notes those not taken."""

    def __init__(self, replay: list[bool], pruner: LinearSolver | None) -> None:
        self.replay, self.pruner = replay, pruner
        self.path = Path()
        self.taken: list[bool] = []
        self.decided: dict[int, bool] = {}
        self.alternatives: list[list[bool]] = []

    def branch(self, condition: z3.BoolRef) -> bool:
        if (known := self.decided.get(id(condition))) is not None:
            return known
        if len(self.taken) < len(self.replay):
            choice = self.replay[len(self.taken)]
        elif len(self.taken) >= MAX_BRANCHES:
            raise TooManyPaths
        else:
            choice = self._is_possible(condition)
            if choice and self._is_possible(make(z3.Not, condition)):
                self.alternatives.append([*self.taken, False])
        self.taken.append(choice)
        self.decided[id(condition)] = choice
        self.path.conditions.append(condition if choice else make(z3.Not, condition))
        return choice

    def _is_possible(self, condition: z3.BoolRef) -> bool:
        return self.pruner is None or self.pruner.may_hold(self.path.conditions, condition)


_runs: list[_Run] = []


def explore(function: Callable[[], Any], pruner: LinearSolver | None = None) -> Iterator[Path]:
    """Every path. With a `pruner`, most of those that no values can take are left out."""
    pending: list[list[bool]] = [[]]
    if not _runs:
        terms.forget()
    for _ in range(MAX_PATHS):
        if not pending:
            return
        run = _Run(pending.pop(), pruner)
        try:
            with _running(run):
                run.path.value = function()
        except Exception as error:
            run.path.error = error
        pending += run.alternatives
        if not isinstance(run.path.error, Excluded):
            yield run.path
    raise TooManyPaths


def merged(function: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
    """What a function that changes nothing returns, as one term for each of its values. Its
    branches then do not split the run that calls it.
    """
    if not _runs:
        return function()
    caller, values = _runs[-1].path, list[Any]()
    for path in explore(function):
        is_taken = Bool(reduce(partial(make, z3.And), path.conditions, term_of(True)))
        caller.crossings += path.crossings
        caller.products += path.products
        if path.error is None:
            ours = list(map(term_of, path.value))
            pairs = zip(ours, values or ours, strict=True)
            values = [make(z3.If, is_taken.term, new, old) for new, old in pairs]
        elif is_taken:
            raise path.error
    return tuple(Bool(term) if isinstance(term, z3.BoolRef) else Int(term) for term in values)


def term_of(value: Any) -> Any:
    if isinstance(value, Int | Bool):
        return value.term
    if isinstance(value, int):
        return terms.truth(value) if isinstance(value, bool) else terms.integer(value)
    raise TypeError(f"{type(value).__name__} is not an integer or a truth value")


def _number(value: Any) -> z3.ArithRef:
    term = term_of(value)
    return make(z3.If, term, term_of(1), term_of(0)) if isinstance(term, z3.BoolRef) else term


def _connective(combine: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: Bool(make(combine, self.term, term_of(other)))


class Bool:
    def __init__(self, term: z3.BoolRef) -> None:
        self.term = term

    def __bool__(self) -> bool:
        if not _runs:
            raise TypeError("a symbolic condition can be tested only inside explore()")
        return _runs[-1].branch(self.term)

    def assume(self, text: str) -> None:
        _runs[-1].path.conditions.append(self.term)
        _runs[-1].path.assumptions.append(text)

    def choose(self, one: Any, other: Any) -> "Int":
        return Int(make(z3.If, self.term, _number(one), _number(other)))

    __and__ = __rand__ = _connective(z3.And)
    __or__ = __ror__ = _connective(z3.Or)
    __xor__ = __rxor__ = __ne__ = _connective(z3.Xor)
    __eq__ = _connective(operator.eq)
    __le__ = _connective(z3.Implies)
    __ge__ = _connective(lambda this, other: z3.Implies(other, this))


def _arithmetic(combine: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return (
        lambda self, other: Int(combine(self.term, _number(other))),
        lambda self, other: Int(combine(_number(other), self.term)),
    )


def _note_crossing(left: z3.ArithRef, right: z3.ArithRef, is_division: bool) -> None:
    if _runs:
        path = _runs[-1].path
        path.crossings.append(Crossing(tuple(path.conditions), left, right, is_division))


def _comparison(compare: Callable[[Any, Any], Any]) -> Any:
    def method(self: "Int", other: Any) -> Any:
        if other is None:
            return NotImplemented
        _note_crossing(self.term, _number(other), is_division=False)
        return Bool(make(compare, self.term, _number(other)))

    return method


def _is_plainly_positive(term: z3.ArithRef) -> bool:
    return bool(z3.is_int_value(term) and term.as_long() > 0)


def _multiply(left: z3.ArithRef, right: z3.ArithRef) -> z3.ArithRef:
    if _runs:
        _runs[-1].path.products.append((left, right))
    return make(operator.mul, left, right)


def _remainder(dividend: z3.ArithRef, divisor: z3.ArithRef) -> z3.ArithRef:
    return make(operator.sub, dividend, _multiply(_floor_divide(dividend, divisor), divisor))


def _floor_divide(dividend: z3.ArithRef, divisor: z3.ArithRef) -> z3.ArithRef:
    """Z3's quotient is the floor only for a positive divisor."""
    if not _runs:  # There is no path to split. The caller must rule out zero.
        return z3.If(divisor > 0, dividend / divisor, -dividend / -divisor)
    _note_crossing(dividend, divisor, is_division=True)
    if make(_is_plainly_positive, divisor) or Bool(make(operator.gt, divisor, term_of(0))):
        return make(operator.truediv, dividend, divisor)
    if Bool(divisor == 0):
        raise ZeroDivisionError("integer division or modulo by zero")
    return -dividend / -divisor


class Int:
    def __init__(self, term: z3.ArithRef) -> None:
        self.term = term

    __add__, __radd__ = _arithmetic(partial(make, operator.add))
    __sub__, __rsub__ = _arithmetic(partial(make, operator.sub))
    __mul__, _times = _arithmetic(_multiply)
    __floordiv__, __rfloordiv__ = _arithmetic(_floor_divide)
    __mod__, __rmod__ = _arithmetic(_remainder)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__: Any = None

    def __neg__(self) -> "Int":
        return Int(make(operator.neg, self.term))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __rmul__(self, other: Any) -> Any:
        if isinstance(other, list):
            [item] = other
            return self.as_run(item, 0)
        return self._times(other)

    def as_run(self, first: int, step: int) -> SymbolicList:
        return SymbolicList([Progression(first, step, max(cast(int, self), 0))])

    def as_key(self) -> "_Key":
        return _Key(self.term)


class _Key(Int):
    """All collide, so a dictionary compares them, and the run splits on whether they are equal."""

    def __hash__(self) -> int:
        return 0


def _extreme(plain: Any, is_better: Callable[[Any, Any], Any]) -> Any:
    def better(best: Any, other: Any) -> Any:
        wins = is_better(other, best)
        if isinstance(wins, bool):
            return other if wins else best
        return wins.choose(other, best)

    def extreme(*values: Any, **options: Any) -> Any:
        if options or not any(isinstance(value, Int) for value in values):
            return plain(*values, **options)
        return reduce(better, values)

    return extreme


_plain_len = len
_BUILTINS = {
    # The plain ones would work, at the price of a path for each outcome.
    "min": _extreme(min, operator.lt),
    "max": _extreme(max, operator.gt),
    "len": lambda items: items.length if type(items) is SymbolicList else _plain_len(items),
}


@contextmanager
def _running(run: _Run) -> Iterator[None]:
    """On plain values the replaced builtins do what they always do."""
    usual = {name: getattr(builtins, name) for name in _BUILTINS}
    _runs.append(run)
    vars(builtins).update(_BUILTINS)
    try:
        yield
    finally:
        vars(builtins).update(usual)
        _runs.pop()
