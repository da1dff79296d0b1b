"""The configuration half of a scenario: a model, a connector, and one or two nodes."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct, structs

from pagedcheck.spec import rules
from pagedcheck.spec.drafters import Drafter

GroupKind = Literal[
    "full",
    "sliding-window",
    "chunked-local",
    "mamba",
    "cross-attention",
    "reference-window",
    "draft-window",
    "replayed-window",
    "ring",
]
ConnectorKind = Literal[
    "simulated",
    "nixl-pull",
    "nixl-push",
    "mooncake",
    "offloading",
    "mooncake-store",
    "hisparse",
    "simple-offload",
]
KvLayout = Literal["", "LBHNC", "LBNHC", "BLHNC", "BLNHC"]
Role = Literal["kv_consumer", "kv_producer", "kv_both"]
NodeName = Literal["main", "prefill"]
SchedulerClass = Literal["default", "prefix-lm", "diffusion"]
CudaGraphs = Literal["none", "piecewise", "full"]
Setting = Annotated[str, Meta(pattern=r'^\w+\.\w+=(true|false|[0-9.]{1,9}|"[^"]{0,60}")\Z')]
"""As `--set` spells it."""

PD_CONNECTORS: tuple[ConnectorKind, ...] = ("nixl-pull", "nixl-push", "mooncake")
STORE_CONNECTORS: tuple[ConnectorKind, ...] = ("offloading", "mooncake-store", "simple-offload")
CONNECTOR_NAMES: dict[ConnectorKind, str] = {
    "nixl-pull": "NixlConnector",
    "nixl-push": "NixlPushConnector",
    "mooncake": "MooncakeConnector",
    "offloading": "OffloadingConnector",
    "mooncake-store": "MooncakeStoreConnector",
    "simple-offload": "SimpleCPUOffloadConnector",
    "hisparse": "HiSparseConnector",
}
LEASE_SECONDS = 30
"""For how long a prefill node keeps blocks without word from the decode node."""
MAX_GROUPS = 8
MAX_TENSOR_PARALLEL = 4
RARE_KINDS: tuple[GroupKind, ...] = ("reference-window", "draft-window", "replayed-window", "ring")
"""Each belongs to a few model families, and is a feature of the same name."""
ADMISSION_SWITCHES = (
    "watermark",
    "cache_aware_window",
    "max_active_requests",
    "max_loads",
    "max_loads_per_step",
    "adaptive_threshold",
    "max_scheduled_tokens",
)


class Data(Struct, frozen=True, forbid_unknown_fields=True):
    """A part of a trace. Defaults are left out of files, so a default can never change."""


D = TypeVar("D", bound=Data)


def plain(value: Any) -> Any:
    """The value as JSON would hold it, with every default left out."""
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    if not isinstance(value, Data):
        return value
    options = value.__struct_config__
    fields = {options.tag_field: options.tag} if options.tag_field else {}
    for name, default in defaults(type(value)).items():
        if (item := getattr(value, name)) != default:
            fields[name] = plain(item)
    return fields


def changed_at(items: tuple[D, ...], index: int, /, **changes: object) -> tuple[D, ...]:
    return (*items[:index], structs.replace(items[index], **changes), *items[index + 1 :])


@cache
def defaults(kind: type[Data]) -> dict[str, Any]:
    """For each field. That of a required one is `msgspec.NODEFAULT`."""
    return {field.name: field.default for field in structs.fields(kind)}


class CacheGroup(Data, frozen=True):
    """In a scenario, one layer of the model. In an engine's layout, one of the groups that its
    planner made of those layers.
    """

    kind: GroupKind
    block_size: int
    window: int = 0
    """The sliding window, the local chunk, or the encoder length of cross-attention."""
    precision: Literal["fp16", "fp8", "mixed"] = "fp16"
    """Of its KV. Only a planned group can be mixed."""
    page: int = 1
    """The bytes of one block, as a multiple of the other layers'."""
    reads_first: bool = False
    """A sliding window that reads its history before the step's writes, as a convolution does."""

    @property
    def table_kind(self) -> tuple[object, ...]:
        """Equal for layers that can share a block table."""
        return self.kind, self.block_size, self.window, self.reads_first

    @property
    def follows_tokens(self) -> bool:
        """Whether the table has one slot for each of the request's tokens."""
        return self.kind not in ("mamba", "cross-attention", "ring")

    @property
    def fixed_blocks(self) -> int:
        """The length of a table that is given whole at admission, or 0 for one that grows."""
        if self.kind == "cross-attention":
            return rules.blocks_for(self.window, self.block_size)
        return 1 if self.kind == "ring" else 0

    @property
    def is_cached(self) -> bool:
        """Whether a prefix hit brings blocks of this group."""
        return self.kind not in ("cross-attention", "ring", "replayed-window")

    def first_read(self, position: int) -> int:
        """The first position whose KV or state is needed to compute `position`."""
        if self.kind in ("sliding-window", "draft-window", "replayed-window"):
            return rules.window_start(position, self.window)
        if self.kind == "chunked-local":
            return rules.local_chunk_start(position, self.window)
        if self.kind == "mamba":
            return max(position - 1, 0)
        return 0

    def first_block(self, position: int) -> int:
        """The first table entry needed to compute `position`. Earlier ones may be released."""
        return self.first_read(position) // self.block_size

    def gap(self, position: int, prompt_len: int) -> range:
        """The entries between a prompt and a reference window, which `position` does not need."""
        if self.kind != "reference-window":
            return range(0)
        start = rules.window_start(position, self.window)
        return range(rules.blocks_for(prompt_len, self.block_size), start // self.block_size)

    def entries_to_resume(self, tokens: int) -> range:
        """The table entries that a request needs in order to go on after `tokens` tokens."""
        return range(self.first_block(tokens), rules.blocks_for(tokens, self.block_size))


class NodeConfig(Data, frozen=True):
    num_blocks: int
    """The size of the pool, the null block included."""
    token_budget: int
    max_requests: int
    prefix_cache: bool = False
    chunked_prefill: bool = False
    long_prefill_threshold: int = 0
    priority: bool = False
    async_steps: int = 0
    """Steps that async scheduling runs ahead. 0 turns it off."""
    pipeline_stages: int = 1
    num_drafts: int = 0
    admit_whole_prompt: bool = True
    """Admit a request only if all of its prompt fits, not just its first chunk."""
    retention_interval: int | None = None
    """Cache windows and states only at multiples of this. 0: only at prompt ends; None: always."""
    kv_events: bool = False
    max_adapters: int = 0
    """LoRA: the most adapters in one step. 0 turns it off."""
    whole_media: bool = False
    """Multimodal: never end a chunk inside an item."""
    dynamic_drafts: bool = False
    """Make one draft fewer for each request in the batch after the first."""
    stats: bool = False
    """It reports its statistics with each output, and tells each client what has ended."""
    scheduler: SchedulerClass = "default"
    hash_algorithm: Literal["sha256", "sha256_cbor"] = "sha256"
    microbatch_tokens: int = 0
    """A pipeline spreads its prompts over steps of at least so many tokens. 0: vLLM's default."""
    prefill_hold: bool = False
    """Prefills are throttled by the scheduler's own estimate, which looks into the cache."""
    # The admission switches. 0 turns each off.
    watermark: int = 0
    """The percentage of the pool that admissions leave free."""
    cache_aware_window: int = 0
    cache_aware_usage: int = 50
    """The percentage of the pool in use from which that window applies."""
    max_active_requests: int = 0
    max_loads: int = 0
    max_loads_per_step: int = 0
    adaptive_threshold: bool = False
    max_scheduled_tokens: int = 0
    """A limit below the token budget, which leaves out the rows that a drafter adds."""
    # Only a connector's own worker half can tell these.
    tensor_parallel: int = 1
    kv_layout: KvLayout = ""
    """The order of layers, blocks, heads and tokens in memory. Empty: the connector's choice."""
    block_scale: int = 1
    """Its attention blocks are so many times as large as the model's layers say."""
    kernel_block_size: int = 0
    """Its attention kernel splits each block into blocks of this size. 0: it takes them whole."""

    @property
    def step_tokens(self) -> int:
        """The most tokens that a step may schedule."""
        return self.max_scheduled_tokens or self.token_budget

    def step_room(self, drafter_rows: int) -> int:
        """The same, beside those rows, which take from the token budget alone."""
        return min(self.step_tokens, self.token_budget - drafter_rows)

    @property
    def steps_in_flight(self) -> int:
        return self.pipeline_stages + self.async_steps


class ConnectorConfig(Data, frozen=True):
    kind: ConnectorKind
    role: Role = "kv_consumer"
    """The main node's role. A prefill node is the producer, unless this is `kv_both`."""
    recompute_failures: bool = False
    """After a failed load, recompute instead of failing the request."""
    host_buffer: bool = False
    """NIXL: the prefill node stages KV in host memory."""
    store_blocks: int = 0
    """The capacity of the CPU tier, or of Mooncake Store. With it, each P/D node offloads too."""
    hot_blocks: int = 0
    """HiSparse: the GPU blocks that a request needs in order to read pages from the host."""
    stores_decodes: bool = False
    """Offloading: store the blocks of output tokens too."""
    store_threshold: int = 0
    """Offloading: store a block only once it has been asked for so many times."""
    sync_load_blocks: int = 0
    """Offloading: load up to so many blocks within a step, and the rest asynchronously."""
    eviction: Literal["lru", "arc"] = "lru"
    """Offloading: the CPU tier's policy."""
    loads_as_producer: bool = False
    """Simulated: it loads in the role `kv_producer` too, as NIXL does in both directions."""
    sync_loads: bool = False
    """Simulated: load within the step that first runs the request."""
    rounding: Literal["exact", "down", "up"] = "exact"
    """Simulated: what it claims when its tokens end inside a block."""
    delay_sends: Literal["never", "finished", "always"] = "never"
    """Simulated: whose blocks it keeps to send. `always` includes aborted requests."""
    real_workers: bool = False
    """Its own worker half runs, and not our model of it. All that follows needs this."""
    slow_threads: bool = False
    """Its threads run, and its notifications arrive, only when the scenario lands them."""
    eager_copies: bool = False
    """A copy between host and device happens as soon as its stream allows."""
    decode_host_buffer: bool = False
    """NIXL: the decode node stages KV in host memory."""
    bidirectional: bool = False
    """NIXL pull: for a conversation's next turn, the prefill node reads the decode node's KV."""
    concurrent_proxy: bool = False
    """NIXL push and Mooncake: the proxy sends a request to both nodes at once."""
    layerwise: bool = False
    """Mooncake: each layer is sent as soon as it has been computed."""
    blocks_per_chunk: int = 1
    """Offloading: the blocks that are stored under one key."""
    disk_tier: bool = False
    """Offloading: a tier of files lies behind the CPU's."""
    lazy_stores: bool = False
    """SimpleCPUOffload: a block is stored only when it is about to be evicted."""

    @property
    def hides_stores(self) -> bool:
        """Whether it may store blocks with no step saying so in a way that we can read."""
        return self.real_workers and (self.kind not in PD_CONNECTORS or self.store_blocks > 0)


class Config(Data, frozen=True):
    max_model_len: int
    groups: tuple[CacheGroup, ...]
    """The model's layers, in order. In an engine's layout, the cache groups made of them."""
    main: NodeConfig
    """The only node, or the decode node of a P/D pair."""
    prefill: NodeConfig | None = None
    drafter: Drafter | None = None
    connector: ConnectorConfig | None = None
    match_unit: int = 0
    """Partial hits: the hash block size, when it is smaller than every block."""
    max_media: int = 0
    """Multimodal: the tokens of the model's largest item. 0: a text model."""
    pooling: bool = False
    """The model emits one vector for a prompt, and no tokens."""
    checkpoint_alignment: int = 0
    """Mamba: its kernels can save a state a multiple of this many tokens into a chunk. 0: never."""
    junction_checkpoints: bool = False
    """Partial hits: also cache the state at the point where two prompts part."""
    encoder_connector: bool = False
    """Multimodal: items of odd variants are loaded and not encoded, and the cache sends events."""
    spare_media: int = 0
    """Multimodal: the tokens by which the encoder cache exceeds what one step may encode."""
    audits_memory: bool = False
    """When all has ended, walk the scheduler's own containers."""
    context_parallel: int = 1
    """The ranks that share each attention block. A block's size counts the tokens of all."""
    encoder_only: bool = False
    """Multimodal: the node only encodes media for other nodes. It has no KV and emits no tokens."""
    chunk_alignment: int = 0
    """Mamba: its kernels need each chunk but the last to end at a multiple of this."""
    settings: tuple[Setting, ...] = ()
    """Options of vLLM that pagedcheck does not know. A tree that lacks one runs without it."""
    runner: bool = False
    """vLLM's own engine loop and model runner serve the steps, and not the simulated worker."""
    cuda_graphs: CudaGraphs = "none"
    """The runner warms up and captures graphs: full ones for decodes and piecewise ones for other
    batches, as by default, or full ones for all."""
    device_lags: bool = False
    """The device gets to its queued work only when the host waits for it."""
    mrope: bool = False
    """The runner's model takes positions in three dimensions, which its media shift."""
    rebuilds_metadata: bool = False
    """The runner's attention backend can't update its metadata from one draft to the next."""
    verified_rows: int = 0
    """The most rows of logits that the runner verifies at once. 0: as many as fit a gigabyte."""
    kv_heads: int = 1
    """Of each attention layer, over all ranks."""
    mla: bool = False
    """Its attention keeps one latent vector for a token, of which each rank has a copy."""
    scripted: bool = False
    """The block manager runs with no scheduler, as the scenario's `allocate` events say."""

    @property
    def has_real_workers(self) -> bool:
        return self.connector is not None and self.connector.real_workers

    @property
    def is_tiered(self) -> bool:
        return self.connector is not None and self.connector.kind == "hisparse"

    @property
    def is_hybrid(self) -> bool:
        """Whether its layers need more than one block table."""
        return len({layer.table_kind for layer in self.groups}) > 1

    @property
    def emits_tokens(self) -> bool:
        return not (self.pooling or self.encoder_only)

    @property
    def max_prompt_len(self) -> int:
        return self.max_model_len if self.pooling else self.max_model_len - 1

    @property
    def nodes(self) -> dict[NodeName, NodeConfig]:
        if self.prefill is None:
            return {"main": self.main}
        return {"main": self.main, "prefill": self.prefill}

    def map_nodes(self, change: Callable[[NodeConfig], NodeConfig]) -> "Config":
        return structs.replace(self, **{name: change(node) for name, node in self.nodes.items()})

    def on_nodes(self, **changes: object) -> "Config":
        return self.map_nodes(lambda node: structs.replace(node, **changes))

    def has_group(self, *kinds: GroupKind) -> bool:
        return any(group.kind in kinds for group in self.groups)
