"""The theorems about a target, and the verdict on each. This runs next to the code under proof."""

from functools import cache

from pagedcheck.proofs import arithmetic
from pagedcheck.proofs.reference import induction, pool, warm_up
from pagedcheck.proofs.reference.bounded import MAX_STEPS
from pagedcheck.proofs.reference.life import System
from pagedcheck.proofs.symbolic.theorem import Proof, Theorem, prove
from pagedcheck.properties.derive import derive_finding
from pagedcheck.properties.target import Target
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.reference.mutants import MUTANTS
from pagedcheck.spec.checked import Checked, Result
from pagedcheck.spec.finding import Finding


def _backend(target: Target) -> ReferenceBackend:
    return MUTANTS[target.mutant].backend if target.mutant else ReferenceBackend()


@cache
def theorems_about(target: Target) -> dict[str, Theorem]:
    if target.tree is not None:
        from pagedcheck.proofs.vllm_functions import THEOREMS

        return {theorem.name: theorem for theorem in THEOREMS}
    backend = _backend(target)
    theorems = [
        *induction.theorems(System(backend.engine_type)),
        *pool.theorems(backend.engine_type.scheduler_type.manager_type.pool_type),
        *warm_up.theorems(backend.guards),
        *arithmetic.THEOREMS,
    ]
    return {theorem.name: theorem for theorem in theorems}


def decide(target: Target, name: str) -> tuple[Checked, Finding | None]:
    theorem = theorems_about(target)[name]
    proof = prove(theorem)
    if proof.result != "refuted" or name not in induction.INVARIANTS:
        return proof.as_checked(theorem), None
    # A failed induction may start from a state that no history reaches, and so refutes nothing.
    finding = None
    if derived := derive_finding(_backend(target), name):
        finding, history = derived
        detail = "after " + ", ".join(move.transition for move in history.moves)
    else:
        detail = (
            f"the induction fails at {proof.case}, and no history of up to {MAX_STEPS} transitions"
            " was found that replays as a violation"
        )
    result: Result = "refuted" if finding else "unknown"
    verdict = Proof(result, detail=detail, assumptions=proof.assumptions, paths=proof.paths)
    return verdict.as_checked(theorem), finding
