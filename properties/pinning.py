"""Applies `--set` to the scenarios of a search, for the fields that a scenario models."""

from msgspec.structs import replace

from pagedcheck.adapters.pins import Pins
from pagedcheck.properties.rare import completed
from pagedcheck.properties.room import make_room
from pagedcheck.spec.config import Config
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.features import FEATURES

# For each, the feature that it turns on and the largest value at which that is still off.
_SWITCHES = {
    "prefix_cache": ("prefix-cache", 0),
    "chunked_prefill": ("chunked-prefill", 0),
    "priority": ("priority", 0),
    "async_steps": ("async", 0),
    "pipeline_stages": ("pipeline", 1),
}


def _switched(pins: Pins, on: bool) -> set[str]:
    pinned = ((*_SWITCHES[name], value) for name, value in pins.node.items() if name in _SWITCHES)
    return {feature for feature, off, value in pinned if (value > off) == on}


def required_by(pins: Pins) -> frozenset[str]:
    """The features that every episode must have."""
    required = completed(pins.features | _switched(pins, on=True))
    if required is None or required & _switched(pins, on=False):
        raise UsageError("No configuration has all that --set asks for.")
    return required


def ruled_out_by(pins: Pins) -> dict[str, str]:
    required, off = required_by(pins), _switched(pins, on=False)
    needs = {name: completed({name, *required}) for name in FEATURES}
    return {
        n: "--set rules it out" for n, needed in needs.items() if needed is None or needed & off
    }


def pinned(config: Config, pins: Pins) -> Config:
    """What is not pinned makes room for what is."""

    def pin(config: Config) -> Config:
        nodes = {name: replace(node, **pins.node) for name, node in config.nodes.items()}
        connector = config.connector and replace(config.connector, **pins.connector)
        context = pins.sizes.get("max_model_len", config.max_model_len)
        return replace(config, connector=connector, max_model_len=context, **nodes)

    return pin(make_room(pin(config), like=config))


def fits(config: Config, pins: Pins) -> bool:
    size = min(group.block_size for group in config.groups)
    return pins.sizes.get("block_size", size) == size and pinned(config, pins) == config
