"""What an operator does to a running engine, and how one watches it."""

from typing import get_args

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import Config, NodeConfig
from pagedcheck.spec.features.base import Deployment, EventKind, Feature, Option, Workload
from pagedcheck.spec.scenario import Holding, Pause, ResetCache, Scenario, WarmUp


class KvEvents(Feature):
    """A subscriber to the KV events."""

    name, needs, exercised_by = "kv-events", ("prefix-cache",), ("KV event",)
    keys = ("node.kv_events",)

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        return replace(node, kv_events=True)


class CacheReset(Feature):
    """`reset_prefix_cache`, with or without preempting."""

    name, needs, exercised_by = "cache-reset", ("prefix-cache",), ("cache reset",)
    keys = ("reset-cache",)

    def draw_events(self, choose: Choices, workload: Workload) -> list[EventKind]:
        return [lambda choose: ResetCache(choose.chance(60), workload.node(choose))]


def _resets_while_busy(scenario: Scenario) -> bool:
    events = scenario.events if scenario.config.connector else ()
    return any(isinstance(event, ResetCache) and event.while_busy for event in events)


class StoreReset(Feature):
    """A cache reset that empties the connector's store too, also under live requests."""

    name, frequency, needs = "store-reset", "optional", ("cache-reset", "prefix-cache")
    keys, other_keys = ("reset-cache.connector",), ("reset-cache.while_busy",)
    options = (Option("busy-reset", _resets_while_busy, "precondition"),)
    connectors = ("simulated", "offloading")  # The others' stores are not modelled.
    thrives_on = ("offloading", "cache-reset")
    # The store itself is reset only in an idle engine, which a short search may never meet.
    exercised_by = ("cache reset",)

    def draw_events(self, choose: Choices, workload: Workload) -> list[EventKind]:
        connector = workload.config.connector
        if connector and connector.kind not in self.connectors and not connector.hides_stores:
            return []
        return [lambda choose: ResetCache(choose.chance(60), "main", True, choose.chance(50))]


class DummyRuns(Feature):
    """Dummy runs between steps. On the reference only."""

    name, keys, exercised_by = "warm-up", ("warm-up",), ("warm-up beside live requests",)

    def draw_events(self, choose: Choices, workload: Workload) -> list[EventKind]:
        return [
            lambda choose: WarmUp(choose.pick(("save-restore", "null-block")), choose.chance(30))
        ]


class Pauses(Feature):
    """Both ways to pause, and the throttling of prefills."""

    name, frequency, keys, exercised_by = "pause", "side", ("pause",), ("pause",)

    def draw_events(self, choose: Choices, workload: Workload) -> list[EventKind]:
        holds: tuple[Holding, ...] = ("nothing", *get_args(Holding))
        return [lambda choose: Pause(choose.pick(holds), workload.node(choose))] * 2


class Statistics(Feature):
    """The statistics that go to the front ends."""

    name, frequency, keys, exercised_by = "stats", "optional", ("node.stats",), ("statistics",)

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        return replace(node, stats=True)


class MemoryAudit(Feature):
    """An audit of the idle engine's containers."""

    name, frequency, exercised_by = "host-memory", "optional", ("memory audit",)
    keys = ("config.audits_memory",)

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        return replace(config, audits_memory=True)
