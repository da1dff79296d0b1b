"""A theorem is a plain function from integers to a truth value, and is proved on every path."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args, get_type_hints

import z3

from pagedcheck.proofs.symbolic import lemmas
from pagedcheck.proofs.symbolic.execution import Bool, Int, Path, TooManyPaths, explore, term_of
from pagedcheck.proofs.symbolic.logic import Excluded, assume
from pagedcheck.proofs.symbolic.solver import Answer, LinearSolver, solve
from pagedcheck.spec.checked import Result

Claim = Callable[..., bool | Mapping[str, bool]]
"""One that several theorems share returns a truth value for each of some facts, by name."""
WHOLE = ""
"""The name of the only fact of any other claim. What is wrong with it is wrong with all facts."""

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
    facts: tuple[str, ...] = ()
    """An induction: what it needs of its cases. One that fails may start from a state that no
    history reaches, so only a trace refutes it."""
    functions: tuple[str, ...] = ()
    """Those of vLLM that it is about."""
    assumes: tuple[str, ...] = ()
    """Besides what its cases do."""


@dataclass
class Proof:
    """What an attempt came to."""

    result: Result = "proved"
    detail: str = ""
    assumptions: dict[str, None] = field(default_factory=dict)
    counterexample: Mapping[str, int] = field(default_factory=dict)
    paths: int = 0


Attempt = dict[str, Proof]
"""At one case: the proof of the whole, and one for each fact that does not hold."""


def collects(theorems: list[Theorem]) -> Callable[..., Callable[[Claim], Claim]]:
    """A decorator that adds a function to the list. Its docstring is the statement."""

    def named(
        name: str, features: tuple[str, ...] | None = None, functions: str = ""
    ) -> Callable[[Claim], Claim]:
        def add(claim: Claim) -> Claim:
            cases, about = (Case.of(claim),), tuple(functions.split())
            theorems.append(Theorem(name, claim.__doc__ or "", cases, features, (), about))
            return claim

        return add

    return named


def parameters_of(function: Any) -> dict[str, Any]:
    hints = get_type_hints(function, include_extras=True)
    return {name: kind for name, kind in hints.items() if name != "return"}


def variables_for(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: Bool(z3.Bool(name)) if kind is bool else Int(z3.Int(name))
        for name, kind in parameters.items()
    }


def prove(theorem: Theorem) -> Proof:
    """It stops at the first refutation."""
    return combine((attempt(case, theorem.facts) for case in theorem.cases), theorem.facts)


def combine(attempts: Iterable[Attempt], facts: Collection[str]) -> Proof:
    proof = Proof()
    for each in attempts:
        proof.assumptions |= each[WHOLE].assumptions
        proof.paths += each[WHOLE].paths
        for part in (each[name] for name in (WHOLE, *facts) if name in each):
            if part.result != "proved" and proof.result != "refuted":
                proof.result, proof.detail = part.result, part.detail
                proof.counterexample = part.counterexample
        if proof.result == "refuted":
            break
    return proof


def attempt(case: Case, stop_at: Collection[str] = ()) -> Attempt:
    """Go through the paths of a case, until the whole or a fact in `stop_at` is refuted."""
    prover = _Prover(case)
    try:
        for path in explore(lambda: _evaluate(case, prover.values), prover.linear):
            prover.check(path)
            if prover.is_over or not prover.refuted.isdisjoint((WHOLE, *stop_at)):
                return prover.proofs
    except TooManyPaths:
        prover.note(WHOLE, "unknown", "it has too many paths, or a loop with no bound")
    except _CannotRun as stop:
        cause = stop.__cause__
        prover.note(WHOLE, "unknown", f"it can't be run: {type(cause).__name__}: {cause}")
    if not prover.has_witness and prover.proofs[WHOLE].result == "proved":
        prover.note(WHOLE, "unknown", "no values were found that meet its assumptions")
    return prover.proofs


class _CannotRun(Exception):
    """The claim raises what no fault of arithmetic would, as when a name that it uses is gone."""


class _Prover:
    def __init__(self, case: Case) -> None:
        self.case, self.values = case, variables_for(case.parameters)
        self.terms = {name: value.term for name, value in self.values.items()}
        self.linear = LinearSolver()
        self.proofs: Attempt = {WHOLE: Proof()}
        self.refuted: set[str] = set()
        self.has_witness = self.is_over = False

    def note(self, fact: str, result: Result, detail: str) -> Proof:
        proof = self.proofs.setdefault(fact, Proof())
        proof.result, proof.detail = result, f"{self.case.name}: " * bool(self.case.name) + detail
        return proof

    def check(self, path: Path) -> None:
        whole = self.proofs[WHOLE]
        whole.paths += 1
        whole.assumptions.update(dict.fromkeys(filter(None, path.assumptions)))
        known = list(lemmas.comparing(path.divisions, path.products))
        facts = {WHOLE: False} if path.error else path.value
        while left := [term_of(holds) for fact, holds in facts.items() if fact not in self.refuted]:
            failure = [*path.conditions, z3.Not(z3.And(left))]
            if not self.linear.may_hold(path.conditions, *known, failure[-1]):
                break
            answer = self._smallest(failure, 4) or solve(failure, self.terms)
            if answer.status == "unknown":
                self.note(WHOLE, "unknown", "Z3 gave up within its resource limit")
            if answer.status != "sat":
                break
            if path.error and not isinstance(path.error, _FAULTS):
                raise _CannotRun from path.error
            example = answer.values
            if max(map(abs, example.values()), default=0) > 16:
                example = (self._smallest(failure, 16, 1024) or answer).values
            if not self._refutes(example):
                return self._give_up(f"Z3's counterexample does not replay: {_shown(example)}")
        if not self.has_witness:
            witness = solve(path.conditions, self.terms, with_lemmas=False)
            self.has_witness = witness.status == "sat"
            # Code that tests a type, or catches a `TypeError`, may go another way on symbols.
            if self.has_witness:
                self._refutes(witness.values)
        return None

    def _give_up(self, why: str) -> None:
        self.note(WHOLE, "unknown", why)
        self.is_over = True

    def _smallest(self, failure: list[z3.BoolRef], *bounds: int) -> Answer | None:
        numbers = [term for term in self.terms.values() if z3.is_int(term)]
        for bound in bounds:
            small = [z3.And(-bound <= term, term <= bound) for term in numbers]
            answer = solve([*failure, *small], self.terms, with_lemmas=False)
            if answer.status == "sat":
                return answer
        return None

    def _refutes(self, values: Mapping[str, int]) -> bool:
        """Run the claim on plain integers, with Z3 out of the picture. Is a further fact false?"""
        try:
            facts = _evaluate(self.case, values).items()
            false = {name: f"{name} is false" if name else "false" for name, ok in facts if not ok}
        except Excluded:
            false = {}
        except _FAULTS as error:
            false = {WHOLE: f"raises {type(error).__name__}"}
        except Exception as error:
            raise _CannotRun from error
        news = false.keys() - self.refuted
        for fact in news:
            proof = self.note(fact, "refuted", f"{false[fact]} for {_shown(values)}")
            proof.counterexample = values
        self.refuted |= news
        return bool(news)


def _evaluate(case: Case, values: Mapping[str, Any]) -> Mapping[str, bool]:
    for name, kind in case.parameters.items():
        for least in get_args(kind)[1:]:
            assume(values[name] >= least, f"{name} >= {least}")
    facts = case.claim(**values)
    return facts if isinstance(facts, Mapping) else {WHOLE: facts}


def _shown(values: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
