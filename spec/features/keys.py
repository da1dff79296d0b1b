"""The keys of a scenario by name, so that a feature can say which are its own.

A key is `OWNER.FIELD`, and is set where the field is not at its default. The owner is `config`,
`node`, `connector` or an event's name, which is a key by itself too. `layer.KIND` and `kind.KIND`
are set by a layer or a connector of that kind.
"""

from collections.abc import Collection, Iterator
from functools import cache, lru_cache

from msgspec.structs import astuple, replace

from pagedcheck.spec.config import Config, D, Data, defaults
from pagedcheck.spec.scenario import Scenario, Tick


@cache
def _table(kind: type[Data], owner: str) -> list[tuple[str, object]]:
    return [(f"{owner}.{name}", default) for name, default in defaults(kind).items()]


def _set_in(part: Data, owner: str) -> Iterator[str]:
    fields = zip(_table(type(part), owner), astuple(part), strict=True)
    return (key for (key, default), value in fields if value != default)


@lru_cache(maxsize=64)
def _of_config(config: Config) -> frozenset[str]:
    keys = {*_set_in(config, "config"), *(f"layer.{layer.kind}" for layer in config.groups)}
    keys.update(*(_set_in(node, "node") for node in config.nodes.values()))
    if config.connector is not None:
        keys.update(_set_in(config.connector, "connector"), [f"kind.{config.connector.kind}"])
    return frozenset(keys)


def keys_of(scenario: Scenario) -> set[str]:
    keys = set(_of_config(scenario.config))
    for event in scenario.events:
        if type(event) is not Tick:
            keys.update(_set_in(event, name := str(event.__struct_config__.tag)), [name])
    return keys


def without(scenario: Scenario, keys: Collection[str]) -> Scenario:
    """With those fields at their defaults, and those events left out."""

    def reset(part: D, owner: object) -> D:
        fields = defaults(type(part)).items()
        return replace(part, **{name: value for name, value in fields if f"{owner}.{name}" in keys})

    config = reset(scenario.config, "config").map_nodes(lambda node: reset(node, "node"))
    config = replace(config, connector=config.connector and reset(config.connector, "connector"))
    named = ((event, event.__struct_config__.tag) for event in scenario.events)
    return Scenario(config, tuple(reset(event, name) for event, name in named if name not in keys))
