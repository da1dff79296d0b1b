"""The one place to record that vLLM has renamed something."""

RENAMED: dict[str, str] = {
    # As the adapter spells it: as vLLM spelt it next. Use the whole dotted path for a module.
    "_reserve_prefill_lookahead": "_clip_prefill_chunk_end",
    "all_context_pages_resident": "all_context_pages_on_device",
    "log_stats": "collect_stats",
    "resident_block_ids": "device_block_ids",
    "vllm.distributed.kv_transfer.kv_connector.v1.mooncake.store": (
        "vllm.distributed.kv_transfer.kv_connector.v1.mooncake_store"
    ),
}


def spellings(name: str) -> list[str]:
    """The newest first."""
    return [*spellings(RENAMED[name]), name] if name in RENAMED else [name]
