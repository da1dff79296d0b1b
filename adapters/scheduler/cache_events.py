"""Reads the KV events that vLLM's scheduler publishes."""

from typing import Any

from vllm.distributed import kv_events

from pagedcheck.adapters.drift import has
from pagedcheck.spec.protocols.engine import BlocksRemoved, BlocksStored, CacheCleared, CacheEvent

NEEDED_BY = ("kv-events",)
_KINDS = {
    "mla_attention": "full",
    "full_attention": "full",
    "sliding_window": "sliding-window",
    "chunked_local_attention": "chunked-local",
}


class CacheEventSubscriber:
    def __init__(self, scheduler: Any) -> None:
        self.batches: list[Any] = []
        scheduler.kv_event_publisher.publish = self.batches.append

    def take(self) -> list[CacheEvent]:
        events = [event for batch in self.batches for event in batch.events if _is_on_gpu(event)]
        self.batches.clear()
        return [_translate(event) for event in events]


def _is_on_gpu(event: Any) -> bool:
    """The others are about a connector's store."""
    is_of_blocks = isinstance(event, kv_events.BlockStored | kv_events.BlockRemoved)
    return not is_of_blocks or bool(event.medium == kv_events.MEDIUM_GPU)


def _translate(event: Any) -> CacheEvent:
    if isinstance(event, kv_events.BlockRemoved):
        return BlocksRemoved(event.group_idx or 0, event.block_hashes)
    if not isinstance(event, kv_events.BlockStored):
        return CacheCleared()
    has_lookahead = has("BlockStored.lookahead_token_ids")
    stored = BlocksStored(
        group=event.group_idx or 0,
        hashes=event.block_hashes,
        parent=event.parent_block_hash,
        tokens=event.token_ids,
        block_size=event.block_size,
        extra_keys=event.extra_keys,
        lookahead_tokens=event.lookahead_token_ids if has_lookahead else None,
        adapter=event.lora_id or 0,
    )
    if has("BlockStored.kv_cache_spec_kind"):
        kind = str(event.kv_cache_spec_kind)
        stored.kind = _KINDS.get(kind, kind), event.kv_cache_spec_sliding_window or 0
    return stored
