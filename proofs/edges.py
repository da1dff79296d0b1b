"""Has Z3 find the edges of each rule, at production sizes.

A random prompt of a thousand tokens seldom ends where it matters. So each rule is run on symbolic
sizes, and for each comparison and division that it makes, Z3 solves for the turning point and for
one to either side. Nothing here knows what a rule's edges are.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import z3

from pagedcheck.proofs.symbolic.execution import Crossing, explore, term_of
from pagedcheck.proofs.symbolic.logic import all_of
from pagedcheck.proofs.symbolic.solver import nearest
from pagedcheck.proofs.symbolic.theorem import variables_for
from pagedcheck.spec import rules
from pagedcheck.spec.choices import Choices, SeededChoices
from pagedcheck.spec.drafters import Drafter, Lookahead, lookahead
from pagedcheck.spec.rule_edges import MAX_OUTPUTS, Edge

BLOCK_SIZES = (16, 32, 64, 128, 256, 512)
_MOST_BLOCKS = 4
_DRAFTERS: tuple[Drafter, ...] = ("eagle", "eagle3", "mtp", "multi-module-mtp")

RuleCall = Callable[[Edge, Lookahead], Any]

# How a scenario's sizes reach each rule, and the features that make the scheduler use it.
USES: dict[str, tuple[str, RuleCall]] = {
    "blocks_for": ("", lambda e, _: rules.blocks_for(e.prompt_len + e.max_tokens, e.block_size)),
    "round_down": ("prefix-cache", lambda e, _: rules.round_down(e.split, e.block_size)),
    "table_index": ("chunked-prefill", lambda e, _: rules.table_index(e.split, e.block_size)),
    "slot_of": ("", lambda e, _: rules.slot_of(1, e.prompt_len, e.block_size)),
    "slots_for_step": (
        "spec",
        lambda e, a: (
            rules.slots_for_step(0, e.prompt_len, a.slots, e.max_model_len) // e.block_size
        ),
    ),
    "computed_after_load": (
        "connector",
        lambda e, _: rules.computed_after_load(e.split, e.prompt_len),
    ),
    "max_claim": ("connector", lambda e, _: e.split < rules.max_claim(e.prompt_len, 0, False)),
    "prefill_stop": (
        "pd spec",
        lambda e, a: rules.prefill_stop(e.prompt_len, a.depth, False) // e.block_size,
    ),
    "num_hashes": (
        "prefix-cache spec",
        lambda e, a: rules.num_hashes(e.prompt_len, a.depth, e.block_size),
    ),
    "publishable": (
        "prefix-cache chunked-prefill spec",
        lambda e, a: rules.publishable(e.split, e.prompt_len, a.depth, e.block_size),
    ),
    "reusable_prefix": (
        "prefix-cache spec",
        lambda e, a: rules.reusable_prefix(e.prompt_len, a.depth, e.block_size),
    ),
    "chunk_leaving_lookahead": (
        "chunked-prefill spec",
        lambda e, a: rules.chunk_leaving_lookahead(0, e.split, e.prompt_len, a.reads),
    ),
    "padding_fits": (
        "pd spec",
        lambda e, _: rules.padding_fits(e.prompt_len - 1, e.num_drafts, e.max_model_len),
    ),
    "computed_after_verify": (
        "spec",
        lambda e, _: (
            rules.computed_after_verify(e.prompt_len + 1 + e.num_drafts, e.num_drafts, 1)
            // e.block_size
        ),
    ),
    "window_start": (
        "sliding-window",
        lambda e, _: rules.window_start(e.prompt_len, e.window) // e.block_size,
    ),
    "local_chunk_start": (
        "chunked-local",
        lambda e, _: rules.local_chunk_start(e.prompt_len, e.window),
    ),
    "state_index": (
        "mamba prefix-cache chunked-prefill",
        lambda e, _: rules.state_index(e.split, e.block_size),
    ),
    "output_limit": (
        "",
        lambda e, _: rules.output_limit(e.prompt_len, e.max_tokens, e.max_model_len),
    ),
}

_SIZES = dict.fromkeys(("prompt_len", "split", "max_model_len", "max_tokens"), int)


@cache
def solve_edges(seed: int) -> tuple[Edge, ...]:
    """The same for every version of Z3. Rules take turns, so that a short search meets them all."""
    turns = [
        (turn, edge)
        for rule in USES
        for turn, edge in enumerate(_edges_of(rule, SeededChoices(f"edges {seed} {rule}")))
    ]
    return tuple(edge for _, edge in sorted(turns, key=lambda pair: pair[0]))


def _edges_of(rule: str, choose: Choices) -> Iterator[Edge]:
    features, use = tuple(USES[rule][0].split()), USES[rule][1]
    for offset in (0, -1, 1):
        # The divisors are drawn, not solved for, which keeps every query linear.
        size = choose.pick(BLOCK_SIZES)
        drafter = choose.pick(_DRAFTERS) if "spec" in features else None
        drawn: dict[str, Any] = {
            "rule": rule,
            "features": features,
            "drafter": drafter,
            "num_drafts": choose.integer(1, 4) if drafter else 0,
            "block_size": size,
            "window": size * choose.integer(1, 2)
            + (choose.integer(-3, 3) if "sliding-window" in features else 0),
        }
        unknown = Edge(**drawn, **variables_for(_SIZES))
        for crossing in _crossings(partial(use, unknown, lookahead(drafter, unknown.num_drafts))):
            constraints = [_is_legal(unknown), *crossing.conditions, _is_at(crossing, offset)]
            sizes = nearest(constraints, _wishes(choose, size), reach=_MOST_BLOCKS * size)
            if sizes is not None:
                yield Edge(**{**drawn, **sizes})


def _crossings(function: Callable[[], Any]) -> list[Crossing]:
    met = (crossing for path in explore(function) for crossing in path.crossings)
    return list({(c.left.get_id(), c.right.get_id(), c.is_division): c for c in met}.values())


def _is_at(crossing: Crossing, offset: int) -> z3.BoolRef:
    if crossing.is_division:
        return z3.And(crossing.left > 1, (crossing.left - offset) % crossing.right == 0)
    return crossing.left - crossing.right == offset


def _is_legal(edge: Edge) -> z3.BoolRef:
    return term_of(
        all_of(
            all_of(edge.max_tokens >= 1, edge.max_tokens <= MAX_OUTPUTS),
            all_of(edge.split >= 1, edge.split <= edge.prompt_len),
            # The split is the token budget too, and no prompt should take many steps.
            4 * _MOST_BLOCKS * edge.split >= edge.max_model_len,
            edge.prompt_len < edge.max_model_len,
            edge.max_model_len > edge.block_size,
            edge.max_model_len <= _MOST_BLOCKS * edge.block_size,
        )
    )


def _wishes(choose: Choices, size: int) -> dict[str, int]:
    """A random point. Z3 moves it only as far as the edge demands."""
    prompt_len = choose.integer(size, (_MOST_BLOCKS - 1) * size)
    return {
        "prompt_len": prompt_len,
        "split": choose.integer(prompt_len // 3, prompt_len),
        "max_model_len": prompt_len + choose.integer(1, size),
        "max_tokens": choose.integer(1, MAX_OUTPUTS),
    }
