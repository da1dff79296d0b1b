"""The features that few episodes have. They are drawn apart from the rest, so that an episode
without them is just what it would be if they did not exist.
"""

from collections.abc import Collection
from typing import NamedTuple

from pagedcheck.properties.choices import Choices
from pagedcheck.spec.features import PREREQUISITES, RARE_FEATURES, RIDERS

RARE_PERCENT = 2
"""Of a search with most features, for each."""
RIDER_PERCENT = 8

_OTHER_MODELS = ("sliding-window", "chunked-local", "mamba", "partial-hits", "pooling", "streaming")
_CONNECTORS = ("pd", "connector", "offloading", "load-failure")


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
    "reference-window": _Setting((*_OTHER_MODELS, *_CONNECTORS, "prefix-cache")),
    "draft-window": _Setting((*_OTHER_MODELS, *_CONNECTORS), _CACHING),
    "replayed-window": _Setting((*_OTHER_MODELS, *_CONNECTORS, "spec"), _CACHING),
    "ring": _Setting((*_OTHER_MODELS, "pd", "offloading"), _CACHING),
    "mamba-checkpoints": _Setting(("pooling",), ("partial-hits",)),
    "hisparse": _Setting((*_OTHER_MODELS, *_CONNECTORS, "pipeline", "kv-events"), _CACHING),
    "encoder-cache": _Setting(
        ("pd",),
        ("chunked-prefill", "priority"),
        # These loosen the pool or hold requests back, and the cache's hard cases need a crowd.
        ("sliding-window", "chunked-local", "mamba", "admission", "pause", "lora"),
    ),
}


def with_rare_features(
    choose: Choices, chosen: set[str], allowed: Collection[str], required: Collection[str]
) -> set[str]:
    is_wide = len(allowed) > 12
    rare = [name for name in RARE_FEATURES if name in (required or allowed)]
    rare += [name for name in rare if name in _ADD_ONS]
    percent = 100 if required else RARE_PERCENT * len(rare) if is_wide else 70
    if rare and choose.chance(percent):
        setting = _SETTINGS[name := choose.pick(rare)]
        liked = [other for other in setting.thrives_on if other in allowed and choose.chance(85)]
        shunned = [other for other in setting.seldom_with if is_wide and choose.chance(90)]
        needed = [options[0] for options in PREREQUISITES.get(name, ()) if options[0] in allowed]
        chosen = chosen.union([name], liked, needed).difference(setting.rules_out, shunned)
    percent = RIDER_PERCENT if is_wide else 70
    riders = {name for name in RIDERS if choose.chance(percent)}
    if {"offloading", "cache-reset"} <= chosen and choose.chance(50):
        riders.add("store-reset")  # Few episodes have a store to reset.
    return chosen | riders.intersection(allowed)
