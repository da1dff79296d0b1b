"""Applies `--set` to the scenarios of a search, for the fields that a scenario models."""

from msgspec.structs import replace

from pagedcheck.adapters.planner.pins import Pins
from pagedcheck.properties.generate.swarm import completed
from pagedcheck.spec.config import CacheGroup, Config, NodeConfig
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.features import FEATURES
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.room import make_room
from pagedcheck.spec.scenario import Scenario

# For each, the feature that it turns on and the largest value at which that is still off.
_SWITCHES = {
    "prefix_cache": ("prefix-cache", 0),
    "chunked_prefill": ("chunked-prefill", 0),
    "priority": ("priority", 0),
    "async_steps": ("async", 0),
    "pipeline_stages": ("pipeline", 1),
}
_NEED_A_MODEL = ("whole_media", "retention_interval")


def _switched(pins: Pins, on: bool) -> set[str]:
    pinned = ((*_SWITCHES[name], value) for name, value in pins.node.items() if name in _SWITCHES)
    return {feature for feature, off, value in pinned if (value > off) == on}


def required_by(pins: Pins) -> frozenset[str]:
    """The features that every episode must have."""
    _check_bounds(pins)
    required = completed(pins.features | _switched(pins, on=True))
    if required is None or required & _switched(pins, on=False):
        raise UsageError("No configuration has all that --set asks for.")
    return required


def ruled_out_by(pins: Pins) -> dict[str, str]:
    required, off = required_by(pins), _switched(pins, on=False)
    needs = {name: completed({name, *required}) for name in FEATURES}
    ruled_out = (name for name, needed in needs.items() if needed is None or needed & off)
    return dict.fromkeys(ruled_out, "--set rules it out")


def _check_bounds(pins: Pins) -> None:
    """A value that no scenario may have is bad input, and not a search that finds nothing."""
    size = pins.sizes.get("block_size", 4)
    node = NodeConfig(1, 1, 1, prefix_cache=True, num_drafts=1)
    node = replace(node, **{k: v for k, v in pins.node.items() if k not in _NEED_A_MODEL})
    drafter: Drafter | None = "ngram" if node.num_drafts else None
    context = pins.sizes.get("max_model_len", 8)
    config = Config(context, (CacheGroup("full", size),), node, drafter=drafter)
    if problem := first_problem(Scenario(config, ())):
        raise UsageError(f"--set: in a scenario, {problem}.")


def pinned(config: Config, pins: Pins) -> Config:
    """What is not pinned makes room for what is."""

    def pin(config: Config) -> Config:
        fields = dict(pins.node)
        if not config.has_group("mamba", "sliding-window"):
            fields.pop("retention_interval", None)  # It means nothing to full attention.
        connector = config.connector and replace(config.connector, **pins.connector)
        context = pins.sizes.get("max_model_len", config.max_model_len)
        return replace(config.on_nodes(**fields), connector=connector, max_model_len=context)

    return pin(make_room(pin(config), like=config))


def fits(config: Config, pins: Pins) -> bool:
    size = min(group.block_size for group in config.groups)
    return pins.sizes.get("block_size", size) == size and pinned(config, pins) == config
