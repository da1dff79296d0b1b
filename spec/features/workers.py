"""Episodes in which a connector runs its own worker half."""

from collections.abc import Iterator

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import (
    LEASE_SECONDS,
    MAX_TENSOR_PARALLEL,
    RARE_KINDS,
    STORE_CONNECTORS,
    Config,
    ConnectorConfig,
    Data,
    KvLayout,
    NodeConfig,
)
from pagedcheck.spec.features.base import Deployment, EventKind, Feature, Option, Workload
from pagedcheck.spec.features.keys import without
from pagedcheck.spec.scenario import (
    Arrive,
    Fault,
    FaultKind,
    Land,
    Scenario,
    Tick,
    Wait,
    text_token,
)

_NIXL = ("nixl-pull", "nixl-push")
_LAYOUTS: tuple[KvLayout, ...] = ("LBHNC", "LBNHC", "BLHNC", "BLNHC")
_WAITS = (
    *map(Wait, (1, LEASE_SECONDS // 5, LEASE_SECONDS // 2, LEASE_SECONDS + 1)),
    *[Wait(LEASE_SECONDS // 2, times=3)] * 2,  # Longer than a lease, and slow enough to renew one.
)


def _also_offloads(scenario: Scenario) -> object:
    return scenario.config.prefill and (c := scenario.config.connector) and c.store_blocks


def _has_unequal_ranks(scenario: Scenario) -> bool:
    return len({node.tensor_parallel for node in scenario.config.nodes.values()}) > 1


def _keys_from(first: str, owner: str, kind: type[Data]) -> list[str]:
    fields = kind.__struct_fields__
    return [f"{owner}.{name}" for name in fields[fields.index(first) :]]


def _precondition(name: str, sign: str) -> Option:
    return Option(name, sign, "precondition")


class ConnectorWorkers(Feature):
    """The connectors' own worker halves on [fake hardware](connectors.md), with tensor parallelism,
    layouts, MLA, time and faults. Adds SimpleCPUOffload, MultiConnector and a disk tier.
    """

    name, frequency = "connector-workers", "model"
    needs, exercised_by = ("pd or offloading",), ("load by a real worker",)
    keys = ("connector.real_workers",)
    other_keys = (
        *_keys_from("slow_threads", "connector", ConnectorConfig),
        *_keys_from("tensor_parallel", "node", NodeConfig),
        *("config.kv_heads", "config.mla", "wait", "fault"),
    )
    options = (
        _precondition("simple-offload", "kind.simple-offload"),
        _precondition("slow-threads", "connector.slow_threads"),
        _precondition("eager-copies", "connector.eager_copies"),
        _precondition("decode-host-buffer", "connector.decode_host_buffer"),
        _precondition("bidirectional", "connector.bidirectional"),
        _precondition("concurrent-proxy", "connector.concurrent_proxy"),
        _precondition("layerwise", "connector.layerwise"),
        _precondition("chunks-of-blocks", "connector.blocks_per_chunk"),
        _precondition("disk-tier", "connector.disk_tier"),
        _precondition("lazy-stores", "connector.lazy_stores"),
        _precondition("tensor-parallel", "node.tensor_parallel"),
        _precondition("kv-layout", "node.kv_layout"),
        _precondition("unequal-blocks", "node.block_scale"),
        _precondition("kernel-blocks", "node.kernel_block_size"),
        _precondition("mla", "config.mla"),
        _precondition("time", "wait"),
        _precondition("fault", "fault"),
        Option("unequal-ranks", _has_unequal_ranks, "precondition"),
        Option("multi-connector", _also_offloads, "precondition"),
    )
    excludes = (*RARE_KINDS, "pipeline", "context-parallel")

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        connector = config.connector
        assert connector is not None
        connector = replace(connector, real_workers=True, slow_threads=choose.chance(35))
        if config.prefill is None:
            recomputes = "load-failure" in drawn.features and choose.chance(60)
            store = replace(_draw_store(choose, config, connector), recompute_failures=recomputes)
            config = replace(config, connector=store)
        else:
            config = _draw_pair(choose, config, connector)
        assert config.connector is not None
        is_eager = config.connector.hides_stores and choose.chance(30)
        connector = replace(config.connector, eager_copies=is_eager)
        config = replace(config, connector=connector, device_lags=is_eager or choose.chance(40))
        if "runner" in drawn.features:
            return config
        if connector.blocks_per_chunk > 1:  # Or few prompts would fill a chunk, and none two.
            longer = config.max_model_len * connector.blocks_per_chunk
            config = replace(config, max_model_len=longer)
        return _draw_memory(choose, config)

    def draw_events(self, choose: Choices, workload: Workload) -> list[EventKind]:
        config = workload.config
        kinds: list[EventKind] = [lambda choose: choose.pick(_WAITS)]
        kinds *= choose.pick((0, 0, 1, 3)) if config.prefill else choose.chance(15)
        if config.connector and config.connector.bidirectional:
            workload.long_prompts, workload.sharing = 20, 70
            # A next turn loads only if the last has ended, which takes both nodes many steps.
            kinds += [lambda choose: Tick(4, workload.node(choose)), lambda _: Land()] * 8
        if "load-failure" in workload.features and (faults := _faults(config)):
            kinds += [lambda choose: Fault(choose.pick(faults))] * 2
        return kinds

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        config, last = workload.config, workload.earlier
        assert config.connector is not None
        arrive = replace(arrive, load_failure="none")  # Faults take its place.
        if not config.connector.bidirectional:
            return arrive
        # Short turns, so that they end in time and leave room for the next.
        arrive = replace(arrive, max_tokens=min(arrive.max_tokens, 3), min_tokens=0, stop_at=None)
        if last is None or choose.chance(25):
            return arrive
        # The next turn of a conversation, which has all that the last one said.
        said = (*last.prompt, *last.samples)
        length = len(last.prompt) + last.max_tokens + choose.integer(1, workload.unit)
        prompt = (*said, *map(text_token, range(len(said), length)))
        return replace(arrive, prompt=prompt[: config.max_prompt_len], salt=last.salt)

    def simpler(self, scenario: Scenario) -> Iterator[Scenario]:
        yield without(scenario, (*self.keys, *self.other_keys, "config.device_lags"))
        yield from super().simpler(scenario)
        yield without(scenario, ["config.device_lags"])


def _faults(config: Config) -> tuple[FaultKind, ...]:
    assert config.connector is not None
    kind, is_pair = config.connector.kind, config.prefill is not None
    weights: dict[FaultKind, int] = {
        "transfer": 2 * (is_pair or kind == "mooncake-store"),
        "notification": kind in _NIXL,
        "connection": is_pair,
        "store": kind == "mooncake-store" or config.connector.disk_tier,
        "restart": is_pair and not config.runner,
    }
    return tuple(fault for fault, weight in weights.items() for _ in range(weight))


def _draw_store(choose: Choices, config: Config, connector: ConnectorConfig) -> ConnectorConfig:
    kind = choose.pick(("offloading", "offloading", *STORE_CONNECTORS))
    fresh = ConnectorConfig(kind, "kv_both", real_workers=True, slow_threads=connector.slow_threads)
    if kind == "mooncake-store":
        objects = choose.pick((0, 0, 16, 4))
        return replace(fresh, store_blocks=objects, stores_decodes=choose.chance(30))
    blocks = connector.store_blocks or choose.pick((32, 8, 3))
    if kind == "simple-offload" and config.main.prefix_cache:
        return replace(fresh, store_blocks=blocks, lazy_stores=choose.chance(35))
    return _draw_tiers(choose, replace(connector, kind="offloading", store_blocks=blocks))


def _draw_tiers(choose: Choices, connector: ConnectorConfig) -> ConnectorConfig:
    tuning = choose.pick(("none", "disk", "disk", "threshold"))
    return replace(
        connector,
        blocks_per_chunk=choose.pick((1, 1, 2, 3)),
        disk_tier=tuning == "disk",
        store_threshold=2 * (tuning == "threshold"),
    )


def _draw_pair(choose: Choices, config: Config, connector: ConnectorConfig) -> Config:
    kind, prefill = connector.kind, config.prefill
    assert prefill is not None
    # The handshake compares the drafters.
    drafts = max(config.main.num_drafts, prefill.num_drafts)
    config = config.on_nodes(num_drafts=drafts)
    connector = replace(
        connector,
        decode_host_buffer=kind in _NIXL and choose.chance(15),
        bidirectional=kind == "nixl-pull" and choose.chance(25),
        concurrent_proxy=kind != "nixl-pull" and choose.chance(50),
        layerwise=kind == "mooncake" and choose.chance(20),
    )
    if connector.layerwise:
        connector = replace(connector, role="kv_consumer")
    elif choose.chance(15):
        connector = replace(connector, store_blocks=choose.pick((32, 8, 3)))
    return replace(config, connector=connector)


def _draw_memory(choose: Choices, config: Config) -> Config:
    """The nodes of a pair differ only where their connector says that they may."""
    connector, sizes = config.connector, {group.block_size for group in config.groups}
    assert connector is not None
    mla = not config.has_group("sliding-window", "chunked-local") and choose.chance(20)
    heads = 1 if mla else choose.pick((MAX_TENSOR_PARALLEL, MAX_TENSOR_PARALLEL, 2, 1))
    config = replace(config, mla=mla, kv_heads=heads)
    config = config.map_nodes(
        lambda node: replace(node, tensor_parallel=choose.pick((1, 1, 1, 1, 2, 2, 4)))
    )
    if choose.chance(25):
        config = config.on_nodes(kv_layout=choose.pick(_LAYOUTS))
    size = min(sizes)
    splits = len(sizes) == 1 and size % 2 == 0 and not config.main.kv_layout.startswith("B")
    if splits and choose.chance(20):
        config = config.on_nodes(kernel_block_size=size // 2)
    is_direct = not (connector.host_buffer or connector.decode_host_buffer)
    if connector.kind != "nixl-pull" or connector.bidirectional or not is_direct:
        return config
    main = config.main
    if not config.has_group("mamba") and choose.chance(30):
        main = replace(main, block_scale=choose.pick((2, 2, 3)), kernel_block_size=0)
    if not (config.is_hybrid or mla) and config.has_group("full") and choose.chance(20):
        config, main = config.on_nodes(kv_layout="LBHNC"), replace(main, kv_layout="LBNHC")
    return replace(config, main=main)
