"""Reads the KV events that vLLM's scheduler publishes."""

from collections.abc import Iterable
from typing import Any

from vllm.distributed.kv_events import MEDIUM_GPU, BlockRemoved, BlockStored

from pagedcheck.spec.engine import BlocksRemoved, BlocksStored, CacheCleared, CacheEvent

_KINDS = {
    "full_attention": "full",
    "sliding_window": "sliding-window",
    "chunked_local_attention": "chunked-local",
}


def on_gpu(events: Iterable[Any]) -> list[CacheEvent]:
    """The others are about a connector's store."""
    return [_translate(e) for e in events if getattr(e, "medium", MEDIUM_GPU) == MEDIUM_GPU]


def _translate(event: Any) -> CacheEvent:
    if isinstance(event, BlockRemoved):
        return BlocksRemoved(event.group_idx or 0, event.block_hashes)
    if not isinstance(event, BlockStored):
        return CacheCleared()
    stored = BlocksStored(
        group=event.group_idx or 0,
        hashes=event.block_hashes,
        parent=event.parent_block_hash,
        tokens=event.token_ids,
        block_size=event.block_size,
        extra_keys=event.extra_keys,
        lookahead_tokens=getattr(event, "lookahead_token_ids", None),
        adapter=event.lora_id or 0,
    )
    if hasattr(event, "kv_cache_spec_kind"):
        kind = str(event.kv_cache_spec_kind)
        stored.kind = _KINDS.get(kind, kind), event.kv_cache_spec_sliding_window or 0
    return stored
