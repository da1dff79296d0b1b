"""Bounded model checking of a request's life: the shortest histories that break an invariant.

It unrolls the transitions that the induction is about. A history has to become a trace, so the
choices are narrowed to those that a scenario can force on a lone request, a step at a time.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import z3

from pagedcheck.proofs.reference.induction import Fact, choices_of, take
from pagedcheck.proofs.reference.life import DECODE, LOCAL, READY, RUNNING, Life, System
from pagedcheck.proofs.symbolic.execution import Int, explore, term_of
from pagedcheck.proofs.symbolic.logic import all_of, any_of, implies, negate
from pagedcheck.proofs.symbolic.solver import solve
from pagedcheck.proofs.symbolic.theorem import assume_ranges, parameters_of, variables_for
from pagedcheck.spec.drafters import Drafter, lookahead

MAX_STEPS = 9
BLOCK_SIZE = 4
"""Fixed, which makes every query linear."""
MAX_CONTEXT = 5 * BLOCK_SIZE
_DRAFTERS: tuple[tuple[Drafter | None, int], ...] = (
    (None, 0),
    ("eagle", 1),
    ("eagle", 3),
    ("multi-module-mtp", 3),
)
"""With their numbers of drafts, the plainest first."""

_STATE = parameters_of(Life)
_STEPS = ("start", *System.TRANSITIONS)
_CHOICES = {name: kind for step in _STEPS for name, kind in choices_of(step).items()}
_BUDGET, _NUM_DRAFTS = Int(z3.Int("budget")), Int(z3.Int("num_drafts"))


class Firing(NamedTuple):
    transition: str
    choices: Mapping[str, int]
    after: Life


class Counterexample(NamedTuple):
    drafter: Drafter | None
    num_drafts: int
    token_budget: int
    moves: list[Firing]
    """The first is the start."""


def violations(system: System, invariant: Fact) -> Iterator[Counterexample]:
    """Shortest first, and one for each length and drafter."""
    relations = [_relation(system, transition) for transition in _STEPS]
    state = variables_for(_STATE)
    paths = explore(lambda: term_of(invariant(Life(**state))), prune=False)
    broken = z3.Or([z3.And(*path.conditions, z3.Not(path.value)) for path in paths])

    unrolled = []
    for step in range(MAX_STEPS + 1):
        allowed = range(1, len(_STEPS)) if step else [0]
        moves = [z3.And(z3.Int("transition") == index, relations[index]) for index in allowed]
        unrolled.append(_at(step, z3.Or(moves)))
        for drafter, num_drafts in _DRAFTERS:
            query = [*unrolled, _at(step + 1, broken), _setting(drafter, num_drafts)]
            answer = solve(query, {"budget": _BUDGET.term, **_variables_up_to(step + 1)})
            if answer.status == "sat":
                found = [_move(answer.values, number) for number in range(step + 1)]
                yield Counterexample(drafter, num_drafts, answer.values["budget"], found)


def _relation(system: System, transition: str) -> z3.BoolRef:
    """Between the variables of `_STATE`, those of `_CHOICES`, and `next.` ones."""
    values = variables_for(_STATE | choices_of(transition))
    values["block_size"] = values["hash_size"] = BLOCK_SIZE
    following = variables_for(_STATE, "next.")

    def run() -> z3.BoolRef:
        assume_ranges(_STATE, values)
        before, after = take(system, transition, values)
        effects = (following[name] == getattr(after, name) for name in _STATE)
        return term_of(all_of(_can_be_forced(transition, values, before), *effects))

    ways = [z3.And(*path.conditions, path.value) for path in explore(run) if path.error is None]
    return z3.Or(ways)


def _can_be_forced(transition: str, values: Mapping[str, Any], life: Life) -> bool:
    is_fresh = (life.leg == LOCAL) & (life.known == life.prompt_len)
    match transition:
        case "admit":  # A hit takes another request, but a synchronous load does the same.
            return any_of(is_fresh, values["choice.hit"] == 0)
        case "load":
            return (is_fresh | (life.leg == DECODE)) & (life.computed == 0)
        case "chunk":
            return _is_the_usual_chunk(life, values["choice.tokens"], values["choice.drafts"])
        case "preempt":  # By a cache reset.
            return (life.phase == RUNNING) & (life.in_flight == 0)
        case "abort":
            return life.phase != READY
        case "forward":
            return all_of(values["choice.decode_slots"] == life.draft_slots)
        case _:
            return transition != "deliver_late"


def _is_the_usual_chunk(life: Life, tokens: int, drafts: int) -> bool:
    """As much as fits, with all drafts if it is a decode, and never in place of a P/D load."""
    budget: Any = _BUDGET
    is_decode = (life.computed == life.known - 1) & (life.computed > 0)
    has_drafts = is_decode & ((life.phase == READY) | (life.known > life.prompt_len))
    at_the_limit = (tokens == budget) | (life.computed + tokens == life.max_model_len - 1)
    reaches_goal = life.computed + tokens - drafts == life.goal
    is_whole = reaches_goal & implies(has_drafts, drafts == _NUM_DRAFTS)
    skips_load = all_of(life.leg == DECODE, life.stop > 1, life.computed == 0)
    return all_of(
        all_of(life.in_flight == 0, tokens <= budget, negate(skips_load)),
        (drafts <= _NUM_DRAFTS) & implies(drafts > 0, has_drafts),
        any_of(at_the_limit, is_whole),
    )


def _setting(drafter: Drafter | None, num_drafts: int) -> z3.BoolRef:
    ahead, life = lookahead(drafter, num_drafts), Life(**variables_for(_STATE, "0:"))
    return term_of(
        all_of(
            all_of(life.draft_slots == ahead.slots, life.hash_lookahead == ahead.depth),
            all_of(negate(life.recurrent), life.max_tokens <= MAX_CONTEXT),
            all_of(life.max_model_len > BLOCK_SIZE, life.max_model_len <= MAX_CONTEXT),
            all_of(num_drafts == _NUM_DRAFTS, ahead.slots + 1 < _BUDGET, _BUDGET <= MAX_CONTEXT),
        )
    )


def _step_variables(prefix: str) -> dict[str, Any]:
    named = variables_for(_STATE | _CHOICES | {"transition": int}, prefix)
    return {name: value.term for name, value in named.items()}


def _at(step: int, formula: z3.BoolRef) -> z3.BoolRef:
    """The formula, about the state before this step and the state after it."""
    now, then = _step_variables(f"{step}:"), _step_variables(f"{step + 1}:")
    renamed = [(term, now[name]) for name, term in _step_variables("").items()]
    renamed += [(term, then[name]) for name, term in _step_variables("next.").items()]
    return z3.substitute(formula, *renamed)


def _variables_up_to(last: int) -> dict[str, Any]:
    prefixes = [f"{step}:" for step in range(last + 1)]
    return {p + name: term for p in prefixes for name, term in _step_variables(p).items()}


def _move(values: Mapping[str, Any], step: int) -> Firing:
    transition = _STEPS[values[f"{step}:transition"]]
    choices = {name.partition(".")[2]: values[f"{step}:{name}"] for name in choices_of(transition)}
    after = Life(**{name: values[f"{step + 1}:{name}"] for name in _STATE})
    return Firing(transition, choices, after)
