"""The options of an engine and its requests, and which pairs of them can meet in one episode.

Each option promises something whatever else is on, so a search should bring every two together.
"""

from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import combinations

from pagedcheck.properties.generate.swarm import completed
from pagedcheck.spec.features import FEATURE, OPTIONS

Pair = tuple[str, str]
"""In alphabetical order."""
Met = Mapping[str, Collection[str]]
"""For each option, all that it has shared an episode with."""


def features_for(names: Collection[str]) -> frozenset[str] | None:
    """Those that an episode needs in order to have all these options, or None if none can."""
    options = [OPTIONS[name] for name in names if name in OPTIONS]
    features = completed({*names} - OPTIONS.keys() | {n for each in options for n in each.needs})
    if features is None or any({*features, *names} & {*each.never_with} for each in options):
        return None
    kinds = [each.connectors for each in options] + [FEATURE[name].connectors for name in features]
    shared = [set(each) for each in kinds if each]
    return features if not shared or set.intersection(*shared) else None


@lru_cache(maxsize=4)
def legal_pairs(features: tuple[str, ...]) -> list[Pair]:
    """Those that a search of these features can draw."""
    paired = (name for name, option in OPTIONS.items() if option.role != "precondition")
    pairs = combinations(sorted({*features, *paired}), 2)
    return [p for p in pairs if (needs := features_for(p)) is not None and needs <= set(features)]


def have_met(pair: Pair, met: Met) -> bool:
    return pair[1] in met.get(pair[0], ())
