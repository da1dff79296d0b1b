"""Queries to Z3 whose answers repeat: each has a fresh solver, and a limit on work, not on time."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import z3

from pagedcheck.proofs.symbolic import lemmas

RESOURCE_LIMIT = 20_000_000
"""In Z3's own units. Several seconds' worth, and far above what any theorem here needs."""


class Answer(NamedTuple):
    status: Literal["sat", "unsat", "unknown"]
    values: Mapping[str, int] = {}
    """If sat: a value for each of the variables asked for."""


def _solver(context: z3.Context) -> z3.Solver:
    solver = z3.SimpleSolver(context)
    solver.set(ctrl_c=False)  # Or Z3 takes the signal for itself, and only answers "unknown".
    return solver


def _all_of(claims: Sequence[z3.BoolRef]) -> z3.BoolRef:
    """`z3.And` checks the sort of each argument, which takes longer than most queries do."""
    array = (z3.Ast * len(claims))(*(claim.ast for claim in claims))
    return z3.BoolRef(z3.Z3_mk_and(z3.main_ctx().ref(), len(claims), array))


class LinearSolver:
    """Rules out what linear arithmetic can, and keeps what successive queries begin with."""

    def __init__(self) -> None:
        self._solver = _solver(z3.main_ctx())
        self._solver.set("arith.nl", False)
        self._solver.set(rlimit=RESOURCE_LIMIT)
        self._solver.set("arith.solver", 2)  # Plain simplex, which is four times as fast on these.
        self._asserted: list[z3.BoolRef] = []

    def may_hold(self, conditions: Sequence[z3.BoolRef], *more: z3.BoolRef) -> bool:
        shared = 0
        for old, new in zip(self._asserted, conditions, strict=False):
            if old is not new:
                break
            shared += 1
        self._solver.pop(len(self._asserted) - shared)
        self._asserted = [*conditions, _all_of(more)]
        for claim in self._asserted[shared:]:
            self._solver.push()
            self._solver.add(claim)
        return bool(self._solver.check() != z3.unsat)


def solve(
    constraints: Sequence[z3.BoolRef],
    variables: Mapping[str, z3.ExprRef] = {},
    limit: int | None = None,
    with_lemmas: bool = True,
) -> Answer:
    # Z3's heuristics go by the order in which terms were made, so no context is used twice.
    context = z3.Context()
    solver = _solver(context)
    solver.set(rlimit=limit or RESOURCE_LIMIT)
    formula = _all_of(constraints)
    if with_lemmas:
        formula = z3.And(formula, *lemmas.for_terms_of(constraints))
    solver.add(formula.translate(context))
    status = solver.check()
    if status != z3.sat:
        return Answer("unsat" if status == z3.unsat else "unknown")
    model, values = solver.model(), {}
    for name, variable in variables.items():
        value = model.eval(variable.translate(context), model_completion=True)
        values[name] = z3.is_true(value) if z3.is_bool(value) else value.as_long()
    return Answer("sat", values)


def nearest(
    constraints: Iterable[z3.BoolRef], wanted: Mapping[str, int], reach: int
) -> Mapping[str, int] | None:
    """The solution nearest to these values of integer variables, taken in order, the lower first.

    It is unique, so it does not depend on Z3's version. The constraints must be linear, and keep
    each variable within `reach` of its value. (Z3's optimiser does this ten times slower.)
    """
    solver = _solver(z3.main_ctx())  # A new one takes longer than the query, and changes no answer.
    solver.add(_all_of(list(constraints)))
    if solver.check() != z3.sat:
        return None
    found = {}
    for name, wish in wanted.items():
        variable = z3.Int(name)

        def comes_within(distance: int, variable: z3.ArithRef = variable, wish: int = wish) -> bool:
            near = variable >= wish - distance, variable <= wish + distance
            return bool(solver.check(*near) == z3.sat)

        distance = 0 if comes_within(0) else bisect_left(range(reach), True, key=comes_within)
        is_below = distance == 0 or solver.check(variable == wish - distance) == z3.sat
        found[name] = wish - distance if is_below else wish + distance
        solver.add(variable == found[name])
    return found
