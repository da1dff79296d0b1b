"""Invariants of a request's life: true at the start, and kept by every transition.

An invariant is seldom inductive alone, so each is proved together with the facts that it rests on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from pagedcheck.proofs.reference.life import (
    DECODE,
    FINISHED,
    LOADING,
    PREFILL,
    READY,
    RUNNING,
    WAITING,
    Life,
    System,
)
from pagedcheck.proofs.symbolic.logic import all_of, any_of, assume, covers_exactly, implies
from pagedcheck.proofs.symbolic.theorem import Case, Theorem, parameters_of

Fact = Callable[[Life], bool]

_MODEL = "each step of a request is a transition of proofs/reference/life.py"


# The invariants


def lookahead_known(life: Life) -> bool:
    """Every hashed block is known, and so are the tokens that its hash reads ahead."""
    return (life.hashes == 0) | (life.hashes * life.hash_size + life.hash_lookahead <= life.known)


def clipped_covers_computed(life: Life) -> bool:
    """At a load and at the end, a connector gets blocks for the computed tokens and no more."""
    size = life.block_size
    loading = implies(life.phase == LOADING, covers_exactly(life.held, life.computed, size))
    finished = implies(life.phase == FINISHED, covers_exactly(life.handed, life.computed, size))
    return loading & finished


def counts_match(life: Life) -> bool:
    """The decode node loads into as many blocks as the prefill node handed over."""
    return implies((life.leg == DECODE) & (life.phase == LOADING), life.held == life.offered)


def within_context(life: Life) -> bool:
    """No scheduled position lies past the context limit."""
    return implies(life.phase == RUNNING, life.computed <= life.max_model_len)


def slots_reserved(life: Life) -> bool:
    """A running request's table covers its scheduled positions and the drafter's slots."""
    slots = life.held * life.block_size
    covered = (slots >= life.computed + life.draft_slots) | (slots >= life.max_model_len)
    return implies(life.phase == RUNNING, covered)


def claim_fits(life: Life) -> bool:
    """A load brings no token that the request does not have."""
    return implies(life.phase == LOADING, life.computed <= life.known)


# What they rest on


def _counts_are_sane(life: Life) -> bool:
    is_idle = all_of(life.in_flight == 0, life.drafts == 0, life.samples == 0)
    return all_of(
        all_of(life.prompt_len < life.max_model_len, life.prompt_len <= life.known),
        all_of(life.stop >= 0, life.stop <= life.prompt_len),
        all_of(life.held >= 0, life.settled >= 0, life.in_flight >= 0),
        all_of(life.drafts >= 0, life.samples >= 0, implies(life.samples == 0, life.drafts == 0)),
        implies(life.completed, life.phase == FINISHED),
        any_of(life.phase == RUNNING, life.phase == FINISHED, is_idle),
        implies(life.phase == WAITING, (life.held == 0) & (life.computed == 0)),
    )


def _table_fits(life: Life) -> bool:
    # A full load gives its last token back, which may leave one block empty.
    is_tight = (life.held - 1) * life.block_size <= life.computed
    has_room = life.computed <= life.held * life.block_size
    return has_room & implies(life.phase == READY, is_tight)


def _prefill_ends_at_its_stop(life: Life) -> bool:
    real = life.computed - life.drafts
    is_on_its_way = all_of(
        life.known == life.prompt_len,
        life.samples <= 1,
        implies(life.samples == 1, real == life.prompt_len),
        implies(life.stop > 0, real <= life.stop),
    )
    has_arrived = implies(life.completed & (life.stop > 0), life.computed == life.stop)
    is_right = has_arrived & implies(life.phase != FINISHED, is_on_its_way)
    return implies(life.leg == PREFILL, is_right)


def _offer_covers_the_stop(life: Life) -> bool:
    covers = covers_exactly(life.offered, life.stop, life.block_size)
    pulls = (life.leg == DECODE) & ((life.stop > 0) | (life.phase == LOADING))
    return implies(pulls, covers & (life.stop > 0))


class InductiveClaim(NamedTuple):
    claim: Fact
    support: tuple[Fact, ...] = ()

    def holds(self, life: Life) -> bool:
        return all_of(*(fact(life) for fact in (self.claim, *self.support)))


_BLOCKS = _counts_are_sane, _table_fits, claim_fits
_HANDOFF = clipped_covers_computed, _prefill_ends_at_its_stop, _offer_covers_the_stop

INVARIANTS = {
    "transfer.counts-match": InductiveClaim(counts_match, _BLOCKS + _HANDOFF),
    "transfer.clipped-covers-computed": InductiveClaim(clipped_covers_computed, _BLOCKS),
    "hash.lookahead-known": InductiveClaim(lookahead_known),
    "step.within-context": InductiveClaim(within_context),
    "step.slots-reserved": InductiveClaim(slots_reserved, (_counts_are_sane,)),
    "connector.claim-fits": InductiveClaim(claim_fits, (_counts_are_sane,)),
}


def choices_of(transition: str) -> dict[str, Any]:
    parameters = parameters_of(getattr(System, transition))
    return {f"choice.{name}": kind for name, kind in parameters.items() if name != "life"}


def take(system: System, transition: str, values: dict[str, Any]) -> tuple[Life, Life]:
    """The states before and after, from values for the fields of `Life` and `choices_of`."""
    life = Life(**{name: value for name, value in values.items() if "." not in name})
    choices = {name.partition(".")[2]: value for name, value in values.items() if "." in name}
    return life, system.after(life, transition, **choices)


def theorems(system: System) -> list[Theorem]:
    def theorem(name: str, invariant: InductiveClaim) -> Theorem:
        cases = (_case(system, invariant, step) for step in ("start", *System.TRANSITIONS))
        return Theorem(name, invariant.claim.__doc__ or "", tuple(cases))

    return [theorem(name, invariant) for name, invariant in INVARIANTS.items()]


def _case(system: System, invariant: InductiveClaim, transition: str) -> Case:
    state = parameters_of(Life)

    def is_kept(**values: Any) -> bool:
        if transition != "start":
            assume(invariant.holds(Life(**{name: values[name] for name in state})), _MODEL)
        return invariant.holds(take(system, transition, values)[1])

    return Case(transition, is_kept, state | choices_of(transition))
