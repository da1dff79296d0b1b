"""A theorem is a plain function from integers to a truth value, and is proved on every path."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args, get_type_hints

import z3

from pagedcheck.proofs.symbolic.execution import Bool, Int, TooManyPaths, explore, term_of
from pagedcheck.proofs.symbolic.logic import Excluded, assume
from pagedcheck.proofs.symbolic.solver import solve
from pagedcheck.spec.checked import Checked, Result

Claim = Callable[..., bool]

_FAULTS = (ArithmeticError, AssertionError, LookupError)
"""These refute a claim. Any other exception means that the code can't be run symbolically."""


class Case(NamedTuple):
    """One thing to show. An induction has a case for the start and one for each transition."""

    name: str
    claim: Claim
    parameters: Mapping[str, Any]
    """For each, `int`, `Natural`, `Positive` or `bool`."""

    @classmethod
    def of(cls, claim: Claim, name: str = "") -> "Case":
        return cls(name, claim, parameters_of(claim))


class Theorem(NamedTuple):
    name: str
    statement: str
    cases: tuple[Case, ...]
    features: tuple[str, ...] | None = None
    """Where to search for a trace if it is refuted. None: everywhere."""


@dataclass
class Proof:
    """What an attempt came to."""

    result: Result = "proved"
    case: str = ""
    """The name of the case that was not proved."""
    detail: str = ""
    assumptions: dict[str, None] = field(default_factory=dict)
    counterexample: Mapping[str, int] = field(default_factory=dict)
    paths: int = 0

    def as_checked(self, theorem: Theorem) -> Checked:
        fields = {
            "statement": " ".join(theorem.statement.split()),
            "assumptions": list(self.assumptions),
            "paths": self.paths,
            "counterexample": dict(self.counterexample) or None,
        }
        detail = f"{self.case}: {self.detail}" if self.case else self.detail
        return Checked(theorem.name, self.result, detail, fields)


def collects(theorems: list[Theorem]) -> Callable[..., Callable[[Claim], Claim]]:
    """A decorator that adds a function to the list. Its docstring is the statement."""

    def named(name: str, features: tuple[str, ...] | None = None) -> Callable[[Claim], Claim]:
        def add(claim: Claim) -> Claim:
            theorems.append(Theorem(name, claim.__doc__ or "", (Case.of(claim),), features))
            return claim

        return add

    return named


def parameters_of(function: Any) -> dict[str, Any]:
    hints = get_type_hints(function, include_extras=True)
    return {name: kind for name, kind in hints.items() if name != "return"}


def variables_for(parameters: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    return {
        name: Bool(z3.Bool(prefix + name)) if kind is bool else Int(z3.Int(prefix + name))
        for name, kind in parameters.items()
    }


def assume_ranges(parameters: Mapping[str, Any], values: Mapping[str, Any]) -> None:
    for name, kind in parameters.items():
        for least in get_args(kind)[1:]:
            assume(values[name] >= least, f"{name} >= {least}")


def prove(theorem: Theorem) -> Proof:
    proof = Proof()
    for case in theorem.cases:
        try:
            result, detail = _prove_case(case, proof)
        except TooManyPaths:
            result, detail = "unknown", "it has too many paths, or a loop with no bound"
        if result != "proved":
            proof.result, proof.case, proof.detail = result, case.name, detail
        if result == "refuted":
            break
    return proof


def _prove_case(case: Case, proof: Proof) -> tuple[Result, str]:
    values = variables_for(case.parameters)
    terms = {name: value.term for name, value in values.items()}
    doubt, is_satisfiable = "", False
    for path in explore(lambda: term_of(_evaluate(case, values))):
        proof.paths += 1
        proof.assumptions.update(dict.fromkeys(filter(None, path.assumptions)))
        failure = [*path.conditions] if path.error else [*path.conditions, z3.Not(path.value)]
        answer = solve(failure, terms)
        if answer.status == "unknown":
            doubt = "Z3 gave up within its resource limit"
        elif answer.status == "sat" and path.error and not isinstance(path.error, _FAULTS):
            return "unknown", f"it can't be run: {type(path.error).__name__}: {path.error}"
        elif answer.status == "sat":
            example = _smallest(failure, terms) or answer.values
            if (how := _fails(case, example)) is None:
                return "unknown", f"Z3's counterexample does not replay: {_shown(example)}"
            proof.counterexample = example
            return "refuted", f"{how} for {_shown(example)}"
        if not is_satisfiable and (witness := solve(path.conditions, terms)).status == "sat":
            is_satisfiable = True
            # Code that tests a type, or catches a `TypeError`, may go another way on symbols.
            if how := _fails(case, witness.values):
                proof.counterexample = witness.values
                return "refuted", f"{how} for {_shown(witness.values)}"
    if not is_satisfiable:
        doubt = doubt or "no values were found that meet its assumptions"
    return ("unknown", doubt) if doubt else ("proved", "")


def _evaluate(case: Case, values: Mapping[str, Any]) -> bool:
    assume_ranges(case.parameters, values)
    return case.claim(**values)


def _smallest(failure: list[z3.BoolRef], terms: dict[str, Any]) -> Mapping[str, int] | None:
    numbers = [term for term in terms.values() if z3.is_int(term)]
    for bound in (4, 16, 1024):
        small = [z3.And(-bound <= term, term <= bound) for term in numbers]
        if (answer := solve([*failure, *small], terms)).status == "sat":
            return answer.values
    return None


def _fails(case: Case, values: Mapping[str, int]) -> str | None:
    """Run the claim on plain integers, with Z3 out of the picture."""
    try:
        return None if _evaluate(case, values) else "false"
    except Excluded:
        return None
    except _FAULTS as error:
        return f"raises {type(error).__name__}"


def _shown(values: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
