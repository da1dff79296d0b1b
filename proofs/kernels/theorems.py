"""Has Z3 prove the claims about a kernel, for launches of every size."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import z3

from pagedcheck.kernels.ir.signature import Compiled
from pagedcheck.kernels.ir.ttir import Untranslatable, parse
from pagedcheck.proofs.kernels.claims import CLAIMS
from pagedcheck.proofs.kernels.contracts import Contract
from pagedcheck.proofs.kernels.launch import SymbolicLaunch, Term
from pagedcheck.proofs.kernels.semantics import Execution, Goal
from pagedcheck.proofs.symbolic.solver import RESOURCE_LIMIT, solve
from pagedcheck.spec.checked import Checked, Result

_SMALL = 4
"""The sizes in which the assumptions are shown to be satisfiable, and counterexamples sought."""


class _Verdict(NamedTuple):
    result: Result
    detail: str = ""


def prove(
    contract: Contract,
    bodies: Sequence[Compiled],
    claims: Iterable[str] = tuple(CLAIMS),
    limit: int = RESOURCE_LIMIT,
) -> list[Checked]:
    """One result for each claim, which must hold for all of the kernel's bodies."""
    assert bodies, "Anything holds of no body."
    try:
        proofs = [_Proof(contract, body, limit) for body in bodies]
    except Untranslatable as error:
        detail = f"The proof can't follow {error}."
        return [Checked(f"{contract.name}.{claim}", "unknown", detail) for claim in claims]
    checks = []
    for claim in claims:
        result, detail = _worst(proof.verdict(claim) for proof in proofs)
        fields = {
            "statement": CLAIMS[claim].__doc__,
            "assumptions": list({text: None for p in proofs for text in p.launch.assumptions}),
            "kernel": contract.kernel,
            "constants": [body.signature.constants for body in bodies],
        }
        checks.append(Checked(f"{contract.name}.{claim}", result, detail, fields))
    return checks


def _worst(verdicts: Iterable[_Verdict]) -> _Verdict:
    """It asks for no more once one is refuted."""
    worst = _Verdict("proved")
    for verdict in verdicts:
        if verdict.result == "refuted":
            return verdict
        if worst.result == "proved":
            worst = verdict
    return worst


class _Proof:
    """Of one body of a kernel."""

    def __init__(self, contract: Contract, body: Compiled, limit: int) -> None:
        self.limit = limit
        self.launch = SymbolicLaunch(body.signature)
        self.output = contract.state(self.launch)
        run = Execution(parse(body.ttir), self.launch)
        self.goals = {name: list(claim(run, self.output)) for name, claim in CLAIMS.items()}
        # Only now is it known which elements are read.
        self.given = [*self.launch.hypotheses(), run.in_tile]

    def verdict(self, claim: str) -> _Verdict:
        verdict = self._no_overflow if claim == "no-overflow" else self._discharge(claim)
        if verdict.result != "proved":
            return verdict
        if self._no_overflow.result != "proved":
            return _Verdict("unknown", "True of exact integers, but overflow is not excluded.")
        if not self._is_satisfiable:
            return _Verdict("unknown", "No launch was found that meets the assumptions.")
        return verdict

    @cached_property
    def _no_overflow(self) -> _Verdict:
        return self._discharge("no-overflow")

    @cached_property
    def _is_satisfiable(self) -> bool:
        """By a whole launch, in which some program has something to store."""
        instance = [*self.launch.small_instance(_SMALL), self.output.first < self.output.end]
        return solve([*self.given, *instance], limit=self.limit).status == "sat"

    def _discharge(self, claim: str) -> _Verdict:
        verdict = _Verdict("proved")
        for goal in self.goals[claim]:
            failure = [*self.given, goal.active, z3.Not(goal.claim)]
            if (status := solve(failure, limit=self.limit).status) == "unsat":
                continue
            where = f" at {goal.place}" if goal.place else ""
            if status == "sat":
                example = self._example(goal, failure)
                return _Verdict("refuted", f"{goal.otherwise}{where}, for {example}")
            verdict = _Verdict("unknown", f"Z3 gave up within its resource limit{where}.")
        return verdict

    def _example(self, goal: Goal, failure: list[Term]) -> str:
        """The sizes, and whatever else the goal mentions. Small sizes, if they suffice."""
        scalars, reads = dict(self.launch.variables), []
        for term in _unknowns(z3.And(goal.active, goal.claim), set()):
            if term.num_args():
                reads.append(term)
            elif "!" not in str(term):
                scalars[str(term)] = term
        asked = scalars | {part.sexpr(): part for r in reads for part in (r, r.arg(1))}
        small = [z3.Abs(size) <= _SMALL for size in self.launch.variables.values()]
        values = solve([*failure, *small], asked, self.limit).values
        values = values or solve(failure, asked, self.limit).values
        shown = [f"{name}={values[name]}" for name in scalars]
        shown += [f"{r.decl()}[{values[r.arg(1).sexpr()]}]={values[r.sexpr()]}" for r in reads]
        return ", ".join(dict.fromkeys(shown))


def _unknowns(term: Term, seen: set[int]) -> Iterator[Term]:
    """The variables in a term, and its reads of memory."""
    if z3.is_app(term) and term.get_id() not in seen:
        seen.add(term.get_id())
        for child in term.children():
            yield from _unknowns(child, seen)
        if term.decl().kind() == z3.Z3_OP_UNINTERPRETED:
            yield term
