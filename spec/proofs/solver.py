"""Queries to Z3 whose answers repeat: each has a fresh solver, and a limit on work, not on time."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import z3

from pagedcheck.spec.proofs import lemmas

RESOURCE_LIMIT = 20_000_000
"""In Z3's own units. Several seconds' worth, and far above what any theorem here needs."""


class Answer(NamedTuple):
    status: Literal["sat", "unsat", "unknown"]
    values: Mapping[str, int] = {}
    """If sat: a value for each of the variables asked for."""


def solve(
    constraints: Iterable[z3.BoolRef],
    variables: Mapping[str, z3.ExprRef] = {},
    limit: int = RESOURCE_LIMIT,
) -> Answer:
    # Z3's heuristics go by the order in which terms were made, so no context is used twice.
    context = z3.Context()
    solver = z3.SimpleSolver(context)
    solver.set(rlimit=limit)
    formula = z3.And(*constraints, z3.BoolVal(True))
    solver.add(z3.And(formula, *lemmas.for_terms_of(formula)).translate(context))
    status = solver.check()
    if status != z3.sat:
        return Answer("unsat" if status == z3.unsat else "unknown")
    model, values = solver.model(), {}
    for name, variable in variables.items():
        value = model.eval(variable.translate(context), model_completion=True)
        values[name] = z3.is_true(value) if z3.is_bool(value) else value.as_long()
    return Answer("sat", values)
