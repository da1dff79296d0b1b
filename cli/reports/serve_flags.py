"""The `vllm serve` command that matches a scenario's configuration."""

import json
import re
import shlex

from pagedcheck.spec.config import CONNECTOR_NAMES, CacheGroup, Config, ConnectorConfig
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.layout import Layout

_METHODS: dict[Drafter, str] = {
    "draft-model": "draft_model",
    "gemma4-mtp": "mtp",
    "multi-module-mtp": "mtp",
}
_WITHOUT_A_MODEL = "ngram", "suffix", "mtp", "multi-module-mtp"
_SWITCHES = {"true": True, "false": False}


def serve_commands(config: Config) -> dict[str, str]:
    """One for each node. MODEL must have the layers and the drafter that the comment names."""
    needs = [_layer(layer) for layer in config.groups]
    needs += ["prefix LM"] * (config.main.scheduler == "prefix-lm")
    needs += ["diffusion"] * (config.main.scheduler == "diffusion")
    needs += [f"chunks aligned to {config.chunk_alignment}"] * bool(config.chunk_alignment)
    needs += [config.drafter] if config.drafter in ("gemma4-mtp", "multi-module-mtp") else []
    needs += [f"images of up to {config.max_media} tokens"] if config.max_media else []
    needs += ["experts"] * config.main.prefill_hold + ["sparse attention"] * config.is_tiered
    needs += ["MLA"] * config.mla + [f"{config.kv_heads} KV heads"] * (config.kv_heads > 1)
    if sizes := {node.kernel_block_size for node in config.nodes.values()} - {0}:
        needs.append(f"a kernel with blocks of {min(sizes)}")
    if config.checkpoint_alignment:
        needs.append(f"checkpoints every {config.checkpoint_alignment} tokens of a chunk")
    comment = f"  # MODEL: {', '.join(needs)}" if needs != ["full"] else ""
    return {name: shlex.join(_flags(Layout(config, name))) + comment for name in config.nodes}


def _layer(layer: CacheGroup) -> str:
    words = [layer.kind, *[str(layer.window)] * bool(layer.window)]
    words += [f"in {layer.precision}"] * (layer.precision != "fp16")
    words += [f"with {layer.page} times the page"] * (layer.page > 1)
    return " ".join(words + ["that reads first"] * layer.reads_first)


def _flags(layout: Layout) -> list[str]:
    config, node, connector = layout.config, layout.node, layout.config.connector
    is_sparse = node.prefix_cache and config.has_group("mamba", "sliding-window", "draft-window")
    algorithm = None if node.hash_algorithm == "sha256" else node.hash_algorithm
    encoder = {"ec_connector": "ANY_CONNECTOR", "ec_role": "ec_consumer"}
    ranks = config.context_parallel
    sizes = [g.block_size // (ranks if g.follows_tokens else 1) for g in config.groups]
    usage = node.cache_aware_usage / 100 if node.cache_aware_window else None
    values: dict[str, object] = {
        "max-model-len": config.max_model_len,
        "block-size": min(sizes) * node.block_scale,
        "tensor-parallel-size": shards if (shards := ranks * node.tensor_parallel) > 1 else None,
        "decode-context-parallel-size": ranks if ranks > 1 else None,
        "mm-encoder-only": config.encoder_only or None,
        "prefix-caching-hash-algo": algorithm,
        "pp-microbatch-min-tokens": node.microbatch_tokens or None,
        "data-parallel-size": 2 if node.prefill_hold else None,
        "enable-prefill-hold": node.prefill_hold or None,
        "num-gpu-blocks-override": node.num_blocks,
        "max-num-batched-tokens": node.token_budget,
        "max-num-seqs": node.max_requests,
        "enable-prefix-caching": node.prefix_cache,
        "enable-chunked-prefill": node.chunked_prefill,
        "async-scheduling": node.async_steps > 0,
        "async-scheduling-depth": node.async_steps + 1 if node.async_steps > 1 else None,
        "pipeline-parallel-size": node.pipeline_stages if node.pipeline_stages > 1 else None,
        "long-prefill-token-threshold": node.long_prefill_threshold or None,
        "scheduling-policy": "priority" if node.priority else None,
        "scheduler-reserve-full-isl": None if node.admit_whole_prompt else False,
        "runner": "pooling" if config.pooling else None,
        "enable-lora": True if node.max_adapters else None,
        "max-loras": node.max_adapters or None,
        "disable-chunked-mm-input": node.whole_media or None,
        "watermark": node.watermark / 100 or None,
        "cache-aware-admission-window": node.cache_aware_window or None,
        "cache-aware-admission-threshold": usage,
        "max-num-active-seqs": node.max_active_requests or None,
        "max-num-inflight-kv-loads": node.max_loads or None,
        "max-async-kv-loads-per-step": node.max_loads_per_step or None,
        "long-prefill-token-threshold-adaptive": node.adaptive_threshold or None,
        "max-num-scheduled-tokens": node.max_scheduled_tokens or None,
        "encoder-cache-size": layout.encoder_cache if config.spare_media else None,
        "prefix-match-unit": config.match_unit or None,
        "enable-mamba-shared-prefix-checkpoint": config.junction_checkpoints or None,
        "ec-transfer-config": encoder if config.encoder_connector else None,
        # A server's default is 0, so keeping every window and state has to be asked for.
        "prefix-cache-retention-interval": str(node.retention_interval) if is_sparse else None,
        "kv-events-config": {"enable_kv_cache_events": True} if node.kv_events else None,
    }
    if config.drafter and node.num_drafts:
        method = _METHODS.get(config.drafter, config.drafter)
        speculative: dict[str, object] = {
            "method": method,
            "num_speculative_tokens": node.num_drafts,
        }
        if config.drafter not in _WITHOUT_A_MODEL:
            speculative["model"] = "DRAFT_MODEL"
        if node.dynamic_drafts:
            speculative["num_speculative_tokens_per_batch_size"] = layout.drafts_by_batch_size
        values["speculative-config"] = speculative
    if connector is not None:
        values["kv-transfer-config"] = _transfer(layout, connector)
    for setting in config.settings:
        section, field, text = re.split("[.=]", setting, maxsplit=2)
        nested = values.get(section.replace("_", "-"))
        value = _SWITCHES.get(text, text.strip('"'))
        if isinstance(nested, dict):
            nested[field] = value
        elif section in ("scheduler_config", "cache_config"):
            values[field.replace("_", "-")] = value

    flags = [f"VLLM_KV_CACHE_LAYOUT={node.kv_layout}"] * bool(node.kv_layout)
    flags += ["vllm", "serve", "MODEL"]
    for name, value in values.items():
        if isinstance(value, bool):
            flags.append(f"--{name}" if value else f"--no-{name}")
        elif isinstance(value, dict):
            flags += [f"--{name}", json.dumps(value, separators=(",", ":"))]
        elif value is not None:
            flags += [f"--{name}", str(value)]
    return flags


def _transfer(layout: Layout, connector: ConnectorConfig) -> dict[str, object]:
    name, is_pair = CONNECTOR_NAMES.get(connector.kind, "ANY_CONNECTOR"), layout.config.prefill
    own: dict[str, object] = {"kv_connector": name, "kv_role": layout.role}
    if connector.host_buffer if layout.name == "prefill" else connector.decode_host_buffer:
        own["kv_buffer_device"] = "cpu"
    if len({node.kv_layout for node in layout.config.nodes.values()}) > 1:
        own["enable_permute_local_kv"] = True
    blocks, is_store = connector.sync_load_blocks, connector.kind == "mooncake-store"
    disk = [{"type": "fs", "root_dir": "FOLDER"}]
    room = {"cpu_bytes_to_use": f"BYTES_OF_{connector.store_blocks}_BLOCKS"}
    extra = {
        **(room if connector.kind in ("offloading", "simple-offload") else {}),
        "host_pool_gib": 1 if layout.config.is_tiered else None,
        "offload_prompt_only": False if connector.stores_decodes and not is_store else None,
        "save_decode_cache": (connector.stores_decodes and is_store) or None,
        "store_threshold": connector.store_threshold or None,
        "eviction_policy": None if connector.eviction == "lru" else connector.eviction,
        "sync_load_budget_bytes": f"BYTES_OF_{blocks}_BLOCKS" if blocks else None,
        "blocks_per_chunk": connector.blocks_per_chunk if connector.blocks_per_chunk > 1 else None,
        "spec_name": "TieringOffloadingSpec" if connector.disk_tier else None,
        "secondary_tiers": disk if connector.disk_tier else None,
        "lazy_offload": connector.lazy_stores or None,
        "bidirectional_kv_xfer": connector.bidirectional or None,
        "kv_recompute_threshold": 0 if connector.bidirectional else None,
        "transfer_mode": "layerwise" if connector.layerwise else None,
    }
    if chosen := {key: value for key, value in extra.items() if value is not None}:
        own["kv_connector_extra_config"] = chosen
    if is_pair and connector.store_blocks:
        store = {"kv_connector": CONNECTOR_NAMES["offloading"], "kv_role": "kv_both"}
        both = {"connectors": [own, store | {"kv_connector_extra_config": room}]}
        own = {**store, "kv_connector": "MultiConnector", "kv_connector_extra_config": both}
    return own | ({"kv_load_failure_policy": "recompute"} if connector.recompute_failures else {})
