"""Invariants of the reference engine: true of a new request, and kept by each call that follows."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from pagedcheck.proofs.reference import pool
from pagedcheck.proofs.reference.calls import HYPOTHESIS, Calls
from pagedcheck.proofs.reference.stand_ins import ASSUMPTIONS, Surroundings
from pagedcheck.proofs.reference.state import RequestState, Sizes, holds
from pagedcheck.proofs.reference.system import System
from pagedcheck.proofs.symbolic.logic import assume, implies
from pagedcheck.proofs.symbolic.theorem import Case, Theorem, parameters_of
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.request import RequestStatus
from pagedcheck.spec.protocols.engine import Leg

_SCOPE = """
    prefix-cache chunked-prefill priority async pipeline spec pd connector load-failure
    sliding-window cache-reset
"""
SCOPE = tuple(_SCOPE.split())
"""The features that the theorems cover."""

STATEMENTS = {
    "transfer.counts-match": "Both nodes list the last blocks of the tokens that cross, in order,"
    " so paired blocks cover the same positions.",
    "transfer.clipped-covers-computed": "At a load and at the end, a connector gets blocks for the"
    " computed tokens and no more.",
    "hash.lookahead-known": "Every hashed block is known, and so are the tokens that its hash reads"
    " ahead.",
    "step.within-context": "No scheduled position lies past the context limit.",
    "step.slots-reserved": "The tables that the worker is told of cover each scheduled position and"
    " the drafter's slots.",
    "connector.claim-fits": "The decode node claims no token that the request does not have.",
    "ownership.held": "A request has a reference to each block that a later step, a load or a send"
    " needs, and a block is free exactly when nobody has one.",
    "ownership.exclusive": "A block that is given out is needed by nobody else, and is no longer in"
    " the prefix cache. One that a load is filling is not in it yet.",
    "holding.idle-is-empty": "A request has no reference that the engine will not give back, and"
    " the free blocks and the held ones add up to the pool.",
}
_OF_THE_POOL = "ownership.held", "ownership.exclusive", "holding.idle-is-empty"

_WAITING, _RUNNING, _FINISHED = RequestStatus.WAITING, RequestStatus.RUNNING, RequestStatus.FINISHED
_LOADING, _READY = RequestStatus.LOADING, RequestStatus.READY
_NODES: dict[str, tuple[Leg, tuple[RequestStatus, ...]]] = {
    "a prefill node": ("prefill", (_WAITING, _RUNNING, _FINISHED)),
    "a decode node before its pull": ("decode", (_WAITING,)),
    "any other node": ("local", (_WAITING, _LOADING, _READY, _RUNNING, _FINISHED)),
}
"""The leg that each serves, and the statuses that a request has there."""
_CALLS = "abort", "reset_cache", "propose", "schedule", "update"
_STATE = [parameters_of(kind) for kind in (Sizes, Surroundings, RequestState)]


def theorems(engine_type: type[ReferenceEngine]) -> list[Theorem]:
    of_engine = tuple(_cases(engine_type))
    of_pool = pool.cases(engine_type.scheduler_type.manager_type.pool_type)

    def theorem(name: str) -> Theorem:
        cases = (*of_pool, *of_engine) if name in _OF_THE_POOL else of_engine
        rests_on = ["ownership.held"] if name in _OF_THE_POOL else []
        return Theorem(
            name, STATEMENTS[name], cases, SCOPE, (name, *rests_on, HYPOTHESIS), assumes=ASSUMPTIONS
        )

    return list(map(theorem, STATEMENTS))


def _cases(engine_type: type[ReferenceEngine]) -> Iterator[Case]:
    for call in ("add", *_CALLS):
        parameters = _STATE[0] | _STATE[1] | _STATE[2] | parameters_of(getattr(Calls, call))
        for node, (_, statuses) in _NODES.items():
            for status in statuses[: 1 if call == "add" else None]:
                name = f"{call} on {node}, with the request {status.name.lower()}"
                yield Case(name, partial(_is_kept, engine_type, node, status, call), parameters)


def _is_kept(
    engine_type: type[ReferenceEngine], node: str, status: RequestStatus, call: str, **values: Any
) -> Mapping[str, bool]:
    leg, statuses = _NODES[node]
    sizes, around, state = ({name: values.pop(name) for name in names} for names in _STATE)
    system = System(engine_type, leg, Sizes(**sizes), Surroundings(**around), RequestState(**state))
    assume(holds(system.before, status, leg, system.sizes))
    has_lookahead = (system.sizes.hash_lookahead > 0) | (system.sizes.draft_reads > 1)
    assume(implies(has_lookahead, system.sizes.num_drafts > 0))
    assume(system.before.awaits_pull == (leg == "decode"))
    if call != "add":
        system.put(status)
    calls = Calls(system, status)
    getattr(calls, call)(**values)
    facts = dict(calls.conclude())
    facts[HYPOTHESIS] &= leg != "prefill" or system.request.status in statuses
    return facts
