"""The options of an engine and its requests, and which pairs of them can meet in one episode.

Each option promises something whatever else is on, so a search should bring every two together.
"""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from pagedcheck.properties.generate.rare import completed
from pagedcheck.spec.config import ADMISSION_SWITCHES
from pagedcheck.spec.scenario import Scenario

Pair = tuple[str, str]
"""In alphabetical order."""
Met = Mapping[str, Collection[str]]
"""For each option, all that it has shared an episode with."""

_NIXL = ("nixl-pull", "nixl-push")
_CONNECTORS = {
    "pd": (*_NIXL, "mooncake"),
    "connector": ("simulated",),
    "offloading": ("offloading", "mooncake-store"),
}


class _Option(NamedTuple):
    features: tuple[str, ...] = ()
    """It is drawn only with these."""
    is_on: Callable[[Scenario], object] | None = None
    """None for one that `preconditions_of` tells."""
    connectors: tuple[str, ...] = ()
    """If it goes only with some."""
    never_with: tuple[str, ...] = ()


def _on_a_node(attribute: str) -> Callable[[Scenario], bool]:
    return lambda s: any(getattr(node, attribute) for node in s.config.nodes.values())


def _in_a_request(attribute: str) -> Callable[[Scenario], bool]:
    return lambda s: any(getattr(arrive, attribute) for arrive in s.arrivals)


def _of_the_connector(attribute: str) -> Callable[[Scenario], object]:
    return lambda s: s.config.connector and getattr(s.config.connector, attribute)


_CHUNKS = ("chunked-prefill",)
_SIMULATED, _OFFLOADING = _CONNECTORS["connector"], ("offloading",)
_HYBRID = ("mamba", "sliding-window", "chunked-local")
_FINER = {
    "abort": _Option(),
    "salt": _Option((), _in_a_request("salt")),
    "min-tokens": _Option((), _in_a_request("min_tokens")),
    "stop-token": _Option((), lambda s: any(a.stop_at is not None for a in s.arrivals)),
    "logprobs": _Option(("request-options",), _in_a_request("logprobs")),
    "skipped-cache": _Option(("request-options",)),
    "reported-hits": _Option(("request-options", "kv-events")),
    "failed-grammar": _Option(("request-options", "structured-output")),
    "turn-options": _Option(("streaming",)),
    "prefill-threshold": _Option(_CHUNKS),
    "partial-reservation": _Option(
        _CHUNKS, lambda s: not s.config.main.admit_whole_prompt, never_with=("hisparse",)
    ),
    "whole-media": _Option(("multimodal",), never_with=("partial-hits", "mamba-checkpoints")),
    "encoder-connector": _Option(("encoder-cache",)),
    "draft-lookahead": _Option(("spec",), never_with=("draft-window", "reference-window")),
    "deep-lookahead": _Option(("spec",), never_with=("draft-window", "reference-window")),
    "mixed-precision": _Option(("layers",), never_with=("reference-window",)),
    "tight-pool": _Option(("tight-limits",)),
    "prefill-hold": _Option(("engine-options",), _on_a_node("prefill_hold"), (), ("pipeline",)),
    **{
        name.replace("_", "-"): _Option(("admission",), _on_a_node(name))
        for name in ADMISSION_SWITCHES
    },
    "recompute": _Option(("load-failure",), _of_the_connector("recompute_failures")),
    "nixl-push": _Option(("pd",), None, ("nixl-push",)),
    "mooncake": _Option(("pd",), None, ("mooncake",)),
    "host-buffer": _Option(("pd",), None, _NIXL),
    "sync-load": _Option(("connector",), None, _SIMULATED),
    "delayed-send": _Option(("connector",), None, _SIMULATED),
    "persistent-store": _Option(("connector",), None, _SIMULATED),
    "mooncake-store": _Option(_OFFLOADING, None, ("mooncake-store",), (*_HYBRID, "store-reset")),
    "stored-decodes": _Option(_OFFLOADING, None, _OFFLOADING),
    "store-threshold": _Option(_OFFLOADING, _of_the_connector("store_threshold"), _OFFLOADING),
    "sync-load-budget": _Option(_OFFLOADING, _of_the_connector("sync_load_blocks"), _OFFLOADING),
}
_TESTED = [(name, option.is_on) for name, option in _FINER.items() if option.is_on]


def options_of(
    scenario: Scenario, features: Collection[str], preconditions: Collection[str]
) -> frozenset[str]:
    tested = [name for name, is_on in _TESTED if is_on(scenario)]
    return frozenset((*features, *_FINER.keys() & preconditions, *tested))


def _option(name: str) -> _Option:
    if name == "store-reset":  # The other connectors' stores are not modelled.
        return _Option((name,), None, (*_SIMULATED, *_OFFLOADING), ("hisparse",))
    return _FINER.get(name) or _Option((name,), None, _CONNECTORS.get(name, ()))


def features_for(options: Collection[str]) -> frozenset[str] | None:
    """Those that an episode needs in order to have all these options, or None if none can."""
    rows = [_option(name) for name in options]
    features = completed(feature for row in rows for feature in row.features)
    if features is None or any({*features, *options} & {*row.never_with} for row in rows):
        return None
    kinds = [set(row.connectors) for row in (*rows, *map(_option, features)) if row.connectors]
    return features if not kinds or set.intersection(*kinds) else None


@lru_cache(maxsize=4)
def legal_pairs(features: tuple[str, ...]) -> list[Pair]:
    """Those that a search of these features can draw."""
    pairs = combinations(sorted({*features, *_FINER}), 2)
    return [p for p in pairs if (needs := features_for(p)) is not None and needs <= set(features)]


def have_met(pair: Pair, met: Met) -> bool:
    return pair[1] in met.get(pair[0], ())
