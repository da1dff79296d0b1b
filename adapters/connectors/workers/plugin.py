"""A user's connector with its own worker half. It keeps the role and the settings that it has."""

from collections.abc import Mapping

from msgspec.structs import replace

from pagedcheck.adapters.connectors.given import Fields, GivenConnector
from pagedcheck.adapters.connectors.workers.options import BothHalves
from pagedcheck.adapters.hardware.machine import current
from pagedcheck.spec.config import Config, ConnectorConfig, NodeName
from pagedcheck.spec.features.keys import without
from pagedcheck.spec.features.workers import ConnectorWorkers
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.scenario import Scenario

NEEDED_BY = ("connector-workers",)


def halves_of(given: Mapping[NodeName, GivenConnector]) -> type[BothHalves]:
    class Halves(BothHalves):
        @classmethod
        def fields(cls, layout: Layout) -> Fields:
            given[layout.name].require_support(layout)
            as_on_a_gpu = {"kv_buffer_device": "cuda"}  # Its default comes from the platform.
            return as_on_a_gpu | given[layout.name].for_episode(str(current().folder))

    return Halves


def with_its_worker(config: Config) -> Config:
    """What the scenario says of any connector stays, and what it says of vLLM's own goes."""
    drawn = config.connector
    assert drawn is not None
    connector = ConnectorConfig(
        "simulated",
        drawn.role if config.prefill else "kv_both",
        drawn.recompute_failures,
        real_workers=True,
        # The simulated connector's choices mean nothing here, so they stand for the hardware's.
        slow_threads=drawn.slow_threads or drawn.sync_loads,
        eager_copies=drawn.eager_copies or drawn.rounding == "up",
    )
    plain = without(Scenario(config, ()), ConnectorWorkers.other_keys).config
    # A handshake may compare the drafters.
    drafts = max(node.num_drafts for node in config.nodes.values())
    return replace(plain.on_nodes(num_drafts=drafts), connector=connector, device_lags=True)
