"""What a search can combine: a class for each feature, and which of them a scenario has."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from importlib import import_module

from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.features.base import Feature, Option
from pagedcheck.spec.features.keys import keys_of
from pagedcheck.spec.scenario import Scenario

_MODULES = "scheduling connectors workers models layers media requests operations tuning runner"
FEATURE = {
    kind.name: kind()
    for module in _MODULES.split()
    for kind in vars(import_module(f".{module}", __name__)).values()
    if isinstance(kind, type)
    and issubclass(kind, Feature)
    and "name" in vars(kind)
    and kind.__module__.endswith(module)
}
"""By name, in the order in which they draw."""
FEATURES = tuple(FEATURE)

OPTIONS = {
    option.name: option
    for option in (
        Option("abort", "abort"),
        Option("salt", "arrive.salt", "paired"),
        Option("min-tokens", "arrive.min_tokens", "paired"),
        Option("stop-token", "arrive.stop_at", "paired"),
        *(o._replace(needs=(f.name, *o.needs)) for f in FEATURE.values() for o in f.options),
    )
}


def parse_features(names: Iterable[str]) -> tuple[str, ...]:
    """Check the names that a user gave, and put them in catalogue order."""
    given = {name.strip() for name in names}
    if (given or names == "") and not (given - {""}):
        raise UsageError("The list of features has only empty names. Is a variable not set?")
    chosen = given - {""}
    for name in sorted(chosen):
        if name not in FEATURE:
            raise UsageError(f"Unknown feature {name!r}. Choose from: {', '.join(FEATURES)}.")
        for need in FEATURE[name].needs:
            if chosen.isdisjoint(need.split(" or ")):
                raise UsageError(f"Feature {name!r} needs {need}: add it too.")
    if {"mamba", "prefix-cache"} <= chosen:
        chosen.add("chunked-prefill")
    return tuple(name for name in FEATURES if name in chosen)


def declared(names: Collection[str]) -> list[Feature]:
    return [feature for name, feature in FEATURE.items() if name in names]


@lru_cache(maxsize=8)  # A search asks several times about each episode.
def _contents(scenario: Scenario) -> tuple[tuple[str, ...], list[Option]]:
    keys = keys_of(scenario)
    found = (n for n, f in FEATURE.items() if not keys.isdisjoint(f.keys) or f.is_in(scenario))
    options = OPTIONS.values()
    on = [o for o in options if (o.sign in keys if isinstance(o.sign, str) else o.sign(scenario))]
    return tuple(found), on


def features_of(scenario: Scenario) -> tuple[str, ...]:
    return _contents(scenario)[0]


def options_of(scenario: Scenario) -> frozenset[str]:
    """The features, and the finer choices that the search brings together in pairs."""
    features, options = _contents(scenario)
    return frozenset((*features, *(each.name for each in options if each.role != "precondition")))


def preconditions_of(scenario: Scenario) -> frozenset[str]:
    """The features, and the finer choices that tell one cause from another. A scenario that shows a
    fault has at least those of its shrunk form.
    """
    features, options = _contents(scenario)
    found = {*features, *(each.name for each in options if each.role != "paired")}
    found.update(setting.partition("=")[0] for setting in scenario.config.settings)
    if scenario.config.connector is not None:
        # Most faults show with any connector, and are one cause whichever it is.
        found = found - {"pd", "offloading"} | {"connector"}
    return frozenset(found)
