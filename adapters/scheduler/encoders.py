"""Gives a scheduler for a text model an encoder."""

from typing import Any

from vllm.v1.core import encoder_cache_manager

from pagedcheck.adapters.drift import has, needed_by
from pagedcheck.spec.layout import Layout

NEEDED_BY = ("multimodal", "cross-attention")


def give_encoder(scheduler: Any, layout: Layout) -> None:
    """vLLM would ask a real model's processor for the largest item. Reading each attribute first
    makes a renamed one an error, and not a scheduler with no encoder.
    """
    largest = {"image": layout.encoder_len or layout.config.max_media}
    budget, size = encoder_cache_manager.compute_mm_encoder_budget(
        scheduler.scheduler_config, largest
    )
    scheduler.max_num_encoder_input_tokens += budget
    kind = type(scheduler.encoder_cache_manager)
    if layout.encoder_len:
        kind = _as_encoder_decoder(scheduler)
    if has("EncoderCacheManager.create_manager"):
        manager = kind.create_manager(cache_size=size, vllm_config=scheduler.vllm_config)
    else:
        manager = kind(cache_size=size)
    scheduler.encoder_cache_manager = manager


def held_slots(scheduler: Any, layout: Layout) -> int:
    """A decoder-only model keeps what nobody refers to, and may evict it."""
    manager = scheduler.encoder_cache_manager
    available = manager.num_free_slots if layout.encoder_len else manager.num_freeable_slots
    return int(manager.cache_size - available)


@needed_by("cross-attention")
def _as_encoder_decoder(scheduler: Any) -> Any:
    scheduler.is_encoder_decoder |= True
    return encoder_cache_manager.EncoderDecoderCacheManager
