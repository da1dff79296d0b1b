"""Swarm testing: each episode gets some of the features, since one often hides another's bugs."""

from collections.abc import Collection, Iterable

from pagedcheck.spec.choices import Choices, SeededChoices
from pagedcheck.spec.features import FEATURE, declared

WIDE_SEARCH = 12
"""A search of more features than this has not been narrowed to a few by its user."""

RARE_PERCENT = 2
"""Of a search with most features, for each."""
OPTIONAL_PERCENT = 8
_SEEDS = 1 << 20

_CONFLICTS = {
    name: {
        other.name
        for other in FEATURE.values()
        if other.name in one.excludes
        or name in other.excludes
        or (one.one_of is not None and other.one_of == one.one_of and other is not one)
    }
    for name, one in FEATURE.items()
}


def conflicts(name: str, others: Iterable[str]) -> bool:
    return not _CONFLICTS[name].isdisjoint(others)


def _unmet(name: str, chosen: Collection[str]) -> list[list[str]]:
    """Each need that is not met, as the features that would meet it."""
    feature = FEATURE[name]
    needs = (*feature.needs, *(then for beside, then in feature.needs_beside if beside in chosen))
    return [o for o in (need.split(" or ") for need in needs) if not any(n in chosen for n in o)]


def completed(features: Iterable[str]) -> frozenset[str] | None:
    """With all that they need, or None if no episode can have them all."""
    chosen = set(features)
    while options := next((o for name in sorted(chosen) for o in _unmet(name, chosen)), None):
        chosen.add(next((name for name in options if not conflicts(name, chosen)), options[0]))
    return None if any(conflicts(name, chosen) for name in chosen) else frozenset(chosen)


def draw_features(
    choose: Choices, allowed: Collection[str], required: Collection[str] = ()
) -> frozenset[str]:
    usual = [
        each for each in declared(allowed) if each.frequency not in ("rare", "optional", "engine")
    ]
    # One draw gives the density, and the seed of the rare features.
    draw = choose.integer(0, 3 * _SEEDS - 1)
    density = (25, 45, 65)[draw // _SEEDS] if len(allowed) > 4 else 70
    percent = {
        "common": min(density + 20, 85),
        "usual": density,
        "model": density // 2 if len(allowed) > 8 else density,
        "side": choose.pick((0, 15, 30)) if len(allowed) > WIDE_SEARCH else density,
    }
    chosen = {each.name for each in usual if choose.chance(percent[each.frequency])}
    if len(usual) < len(allowed):
        chosen = _with_rare_features(SeededChoices(f"rare {draw}"), chosen, allowed, required)
    chosen = {name for name in chosen if not conflicts(name, required)}.union(required)
    for feature in reversed(declared(chosen)):
        will_be_dropped = feature.needs and _unmet(feature.name, chosen)
        if feature.name in chosen and not will_be_dropped:
            chosen.difference_update(feature.excludes)
    if connectors := [each.name for each in declared(chosen) if each.one_of == "connector"]:
        chosen -= set(connectors) - {choose.pick(connectors)}
    for feature in declared(chosen):
        for beside, then in feature.needs_beside:
            may_add = then in allowed or feature.name in required
            if beside in chosen and may_add and not conflicts(then, chosen):
                chosen.add(then)
    for feature in declared(chosen):  # Each comes after those that it needs.
        if _unmet(feature.name, chosen):
            chosen.remove(feature.name)
    return frozenset(chosen)


def _with_rare_features(
    choose: Choices, chosen: set[str], allowed: Collection[str], required: Collection[str]
) -> set[str]:
    is_wide = len(allowed) > WIDE_SEARCH
    sure = [each for each in declared(required) if each.frequency == "rare"]
    rare = [each for each in declared(allowed) if each.frequency == "rare" and each not in sure]
    rare = [each for each in rare for _ in range(each.weight)]
    if rare and choose.chance(RARE_PERCENT * len(rare) if is_wide else 70):
        sure += [one] if completed([(one := choose.pick(rare)).name, *required]) else []
    for each in sure:
        liked = [name for name in each.thrives_on if name in allowed and choose.chance(85)]
        shunned = [name for name in each.seldom_with if is_wide and choose.chance(90)]
        needed = [name for name in each.needs if name in allowed]
        chosen = chosen.union([each.name], liked, needed).difference(shunned)
    for each in (each for each in declared(allowed) if each.frequency == "optional"):
        thrives = each.thrives_on and chosen.issuperset(each.thrives_on) and choose.chance(50)
        if thrives or choose.chance(OPTIONAL_PERCENT if is_wide else 70):
            chosen.add(each.name)
    return {name for name in chosen if not conflicts(name, [each.name for each in sure])}
