"""Which features go together, and the share of episodes that each of the unusual ones gets."""

from collections.abc import Collection, Iterable
from itertools import combinations
from typing import NamedTuple

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import RARE_KINDS
from pagedcheck.spec.features import PREREQUISITES, RARE_FEATURES, RIDERS

RARE_PERCENT = 2
"""Of a search with most features, for each."""
RIDER_PERCENT = 8

CONNECTORS = ("pd", "connector", "offloading")
_OTHER_MODELS = ("sliding-window", "chunked-local", "mamba", "partial-hits", "pooling", "streaming")
_TRANSFERS = (*CONNECTORS, "load-failure")
_TOKENS = ("spec", "pd", "streaming", "structured-output", "request-options")
"""What a model that emits no tokens has no use for."""


class _Setting(NamedTuple):
    rules_out: tuple[str, ...] = ()
    thrives_on: tuple[str, ...] = ()
    """With so few episodes, most should have what it acts through."""
    seldom_with: tuple[str, ...] = ()


_ADD_ONS = ("encoder-cache",)
"""These rule little out, so they get twice the share."""
_CACHING = ("prefix-cache", "chunked-prefill")
_SETTINGS = {
    "cross-attention": _Setting(
        ("prefix-cache", "pd", "offloading", "multimodal", "streaming", "pooling"),
        seldom_with=("connector", "chunked-prefill", "spec"),  # Only the reference runs these.
    ),
    "reference-window": _Setting((*_OTHER_MODELS, *_TRANSFERS, "prefix-cache")),
    "draft-window": _Setting((*_OTHER_MODELS, *_TRANSFERS), _CACHING),
    "replayed-window": _Setting((*_OTHER_MODELS, *_TRANSFERS, "spec"), _CACHING),
    "ring": _Setting((*_OTHER_MODELS, "pd", "offloading"), _CACHING),
    "mamba-checkpoints": _Setting((), ("partial-hits",), ("pooling",)),
    "hisparse": _Setting(
        (*_OTHER_MODELS, *_TRANSFERS, "pipeline", "kv-events", "layers", "context-parallel"),
        _CACHING,
    ),
    "encoder-cache": _Setting(
        (),
        ("chunked-prefill", "priority"),
        # These loosen the pool or hold requests back, and the cache's hard cases need a crowd.
        ("pd", "sliding-window", "chunked-local", "mamba", "admission", "pause", "lora"),
    ),
    "encoder-only": _Setting(
        (*_OTHER_MODELS, *_TRANSFERS, *_TOKENS, *_CACHING, "layers", "context-parallel")
    ),
    # vLLM shares out the blocks of full attention only.
    "context-parallel": _Setting(
        ("sliding-window", "chunked-local", "cross-attention", *RARE_KINDS), _CACHING
    ),
}
_MODELS = ("cross-attention", *RARE_KINDS, "hisparse", "encoder-only")
_CONFLICTS = {
    frozenset(pair)
    for pair in (
        *((name, other) for name, setting in _SETTINGS.items() for other in setting.rules_out),
        *(("pooling", other) for other in _TOKENS),
        *(("partial-hits", other) for other in ("sliding-window", "chunked-local")),
        *combinations(CONNECTORS, 2),
        *combinations(_MODELS, 2),
    )
}


def conflicts(name: str, others: Iterable[str]) -> bool:
    return any(frozenset((name, other)) in _CONFLICTS for other in others)


def completed(features: Iterable[str]) -> frozenset[str] | None:
    """With all that they need, or None if no episode can have them all."""
    chosen = set(features)
    while True:
        needs = [options for name in sorted(chosen) for options in PREREQUISITES.get(name, ())]
        needs += [("prefix-cache",)] * ({"mamba", "offloading"} <= chosen)
        needs += [("chunked-prefill",)] * ({"mamba", "prefix-cache"} <= chosen)
        options = next((options for options in needs if chosen.isdisjoint(options)), None)
        if options is None:
            return None if any(conflicts(name, chosen) for name in chosen) else frozenset(chosen)
        chosen.add(next((name for name in options if not conflicts(name, chosen)), options[0]))


def with_rare_features(
    choose: Choices, chosen: set[str], allowed: Collection[str], required: Collection[str]
) -> set[str]:
    is_wide = len(allowed) > 12
    rare = [name for name in RARE_FEATURES if name in allowed and name not in required]
    rare += [name for name in rare if name in _ADD_ONS]
    names = [name for name in RARE_FEATURES if name in required]
    if rare and choose.chance(RARE_PERCENT * len(rare) if is_wide else 70):
        names += [name] if completed([name := choose.pick(rare), *required]) else []
    for name in names:
        setting = _SETTINGS[name]
        liked = [other for other in setting.thrives_on if other in allowed and choose.chance(85)]
        shunned = [other for other in setting.seldom_with if is_wide and choose.chance(90)]
        needed = [options[0] for options in PREREQUISITES.get(name, ()) if options[0] in allowed]
        chosen = chosen.union([name], liked, needed).difference(shunned)
    percent = RIDER_PERCENT if is_wide else 70
    riders = {name for name in RIDERS if choose.chance(percent)}
    if {"offloading", "cache-reset"} <= chosen and choose.chance(50):
        riders.add("store-reset")  # Few episodes have a store to reset.
    return {name for name in chosen | riders.intersection(allowed) if not conflicts(name, names)}
