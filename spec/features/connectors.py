"""The ways in which KV comes from outside, or goes there."""

from collections.abc import Iterator

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import PD_CONNECTORS, STORE_CONNECTORS, Config, ConnectorConfig, Role
from pagedcheck.spec.features.base import Deployment, Feature, Option, Workload
from pagedcheck.spec.features.keys import without
from pagedcheck.spec.features.workers import ConnectorWorkers
from pagedcheck.spec.scenario import Arrive, Scenario

TRANSFERS = ("pd", "connector", "offloading", "load-failure")


class _Connector(Feature):
    one_of, has_landings = "connector", True

    def is_in(self, scenario: Scenario) -> object:
        return (connector := scenario.config.connector) and connector.kind in self.connectors

    def simpler(self, scenario: Scenario) -> Iterator[Scenario]:
        local = without(scenario, ["arrive.disaggregated", "arrive.load_failure"])
        local = without(local, (*ConnectorWorkers.keys, *ConnectorWorkers.other_keys))
        if not local.config.runner:
            local = without(local, ["config.device_lags"])
        for node in local.config.nodes.values():
            yield local.with_config(main=node, prefill=None, connector=None)
        for field in ConnectorConfig.__struct_fields__[1:]:
            yield without(scenario, [f"connector.{field}"])
        yield without(scenario, ["arrive.external_persists"])


class PrefillDecode(_Connector):
    """Two nodes that may differ, also in having the drafter, over NIXL pull or push, with or
    without a host buffer, or Mooncake.
    """

    name, connectors, exercised_by = "pd", PD_CONNECTORS, ("P/D transfer",)
    options = (
        Option("nixl-push", "kind.nixl-push", connectors=("nixl-push",)),
        Option("mooncake", "kind.mooncake", connectors=("mooncake",)),
        Option("host-buffer", "connector.host_buffer", connectors=("nixl-pull", "nixl-push")),
    )

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        """The sides differ wherever the handshake lets them: two faults may cancel otherwise."""
        kind = choose.pick(("nixl-pull", *PD_CONNECTORS))
        features, main = drawn.features, config.main
        role: Role = choose.pick(("kv_consumer", "kv_both"))
        optional = {"priority", "async", "kv-events"}
        if "mamba" not in features:
            optional |= {"prefix-cache", "chunked-prefill"}
        own = features - {name for name in sorted(optional & features) if choose.chance(25)}
        prefill = drawn.draw_node(own if "prefix-cache" in own else own - {"kv-events"})
        if choose.chance(50):
            prefill = replace(prefill, num_drafts=main.num_drafts)
        elif config.drafter and choose.chance(20):
            if choose.chance(70):
                prefill = replace(prefill, num_drafts=0, dynamic_drafts=False)
            else:
                main = replace(main, num_drafts=0, dynamic_drafts=False)
        if kind != "mooncake" and "pipeline" in features:
            main, role = replace(main, pipeline_stages=1), "kv_consumer"
            if "mamba" in features:  # NIXL takes no pipeline there.
                prefill = replace(prefill, pipeline_stages=1)
        is_staged = kind != "mooncake" and choose.chance(30)
        connector = ConnectorConfig(kind, role, host_buffer=is_staged)
        return replace(config, main=main, prefill=prefill, connector=connector)

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        return replace(arrive, disaggregated=choose.chance(80))

    def simpler(self, scenario: Scenario) -> Iterator[Scenario]:
        yield from super().simpler(scenario)
        if (connector := scenario.config.connector) is not None:
            yield scenario.with_config(connector=replace(connector, kind="nixl-pull"))
        yield scenario.with_config(prefill=scenario.config.main)


def _loads_in_a_step(scenario: Scenario) -> object:
    return (each := scenario.config.connector) and (each.sync_loads or each.sync_load_blocks)


def _persists(scenario: Scenario) -> object:
    return scenario.config.connector and any(each.external_persists for each in scenario.arrivals)


class AnyConnector(_Connector):
    """A simulated connector in every role, which rounds, defers, loads sync or async, repeats its
    offers, and delays sends.
    """

    name, connectors = "connector", ("simulated",)
    exercised_by = ("async load or sync load or load from a store or delayed send",)
    options = (
        Option("sync-load", _loads_in_a_step),
        Option("delayed-send", "connector.delay_sends"),
        Option("persistent-store", _persists),
        Option("loading-producer", "connector.loads_as_producer", "precondition"),
    )

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        role: Role = choose.pick(("kv_consumer", "kv_both", "kv_both", "kv_producer"))
        sends = role != "kv_consumer"
        connector = ConnectorConfig(
            "simulated",
            role,
            sync_loads=choose.chance(35),
            rounding=choose.pick(("exact", "down", "up")),
            delay_sends=choose.pick(("never", "finished", "always")) if sends else "never",
            loads_as_producer=role == "kv_producer" and choose.chance(40),
        )
        return replace(config, connector=connector)

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        length = len(arrive.prompt)
        return replace(
            arrive,
            external_tokens=choose.pick((0, length, workload.near_edge(choose, length))),
            deferred_lookups=choose.integer(1, 3) if choose.chance(20) else 0,
            external_persists=choose.chance(20),
        )


class LoadFailure(Feature):
    """Failed blocks and requests, under both policies."""

    name, needs, exercised_by = "load-failure", ("connector or pd or offloading",), ("failed load",)
    keys = ("arrive.load_failure", "fault")
    needs_beside = (("offloading", "connector-workers"),)  # The model of a store never fails.
    options = (Option("recompute", "connector.recompute_failures", "paired"),)

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        if config.connector is None or not choose.chance(60):
            return config
        return replace(config, connector=replace(config.connector, recompute_failures=True))

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        if not choose.chance(40):
            return arrive
        return replace(arrive, load_failure=choose.pick(("first-block", "last-block", "request")))


class Stores(_Connector):
    """The CPU offloading connector, with stored decodes, sync loads, a store threshold and both
    eviction policies; Mooncake Store.
    """

    name, connectors, exercised_by = "offloading", STORE_CONNECTORS, ("store", "load from a store")
    crowded_percent = 50  # A store is read only once the pool has lost what it holds.
    _cpu, _unmodelled = ("offloading",), ("mamba", "sliding-window", "chunked-local", "store-reset")
    _failing = ("load-failure", "recompute")
    options = (
        Option(
            "mooncake-store", "kind.mooncake-store", "both", (), ("mooncake-store",), _unmodelled
        ),
        Option("stored-decodes", "connector.stores_decodes", connectors=_cpu),
        # Offloading fails only with a disk tier, which vLLM refuses beside a threshold.
        Option("store-threshold", "connector.store_threshold", "paired", (), _cpu, _failing),
        Option("sync-load-budget", "connector.sync_load_blocks", "paired", connectors=_cpu),
    )

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        if {group.kind for group in config.groups} == {"full"} and choose.chance(50):
            return replace(config, connector=ConnectorConfig("mooncake-store", "kv_both"))
        connector = ConnectorConfig(
            "offloading",
            "kv_both",
            store_blocks=choose.pick((32, 8, 3)),
            stores_decodes=choose.chance(40),
            store_threshold=2 if choose.chance(15) else 0,
            sync_load_blocks=choose.pick((64, 64, 2)) if choose.chance(30) else 0,
            eviction="arc" if choose.chance(20) else "lru",
        )
        return replace(config, connector=connector)
