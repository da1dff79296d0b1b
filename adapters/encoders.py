"""Gives a scheduler for a text model an encoder, and plugs in a simulated encoder connector."""

from collections import Counter
from typing import Any

import vllm.config
from vllm.distributed.ec_transfer.ec_connector.base import ECConnectorBase, ECConnectorMetadata
from vllm.v1.core import encoder_cache_manager

from pagedcheck.adapters.compat import parameters
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.reports import MediaEvent
from pagedcheck.spec.scenario import Arrive


def give_encoder(scheduler: Any, layout: Layout) -> None:
    """vLLM would ask a real model's processor for the largest item. Reading each attribute first
    makes a renamed one an error, and not a scheduler with no encoder.
    """
    largest = {"image": layout.encoder_len or layout.config.max_media}
    try:
        budget, size = encoder_cache_manager.compute_mm_encoder_budget(
            scheduler.scheduler_config, largest
        )
    except ValueError as error:
        raise Unsupported("vLLM refuses an item that is larger than the token budget") from error
    scheduler.max_num_encoder_input_tokens += budget
    kind = type(scheduler.encoder_cache_manager)
    if layout.encoder_len:
        scheduler.is_encoder_decoder |= True
        kind = encoder_cache_manager.EncoderDecoderCacheManager
    if hasattr(kind, "create_manager"):
        manager = kind.create_manager(cache_size=size, vllm_config=scheduler.vllm_config)
    else:
        manager = kind(cache_size=size)
    scheduler.encoder_cache_manager = manager


def connector_configs() -> dict[str, Any]:
    if "ec_events_config" not in parameters(vllm.config.VllmConfig):
        raise Unsupported("this vLLM's encoder cache sends no events")
    return {
        "ec_transfer_config": vllm.config.ECTransferConfig(
            ec_connector=MediaStore.__name__,
            ec_connector_module_path=__name__,
            ec_role="ec_consumer",
            engine_id="main",
        ),
        "ec_events_config": vllm.config.ECEventsConfig(
            enable_ec_cache_events=True, publisher="null"
        ),
    }


def media_event(event: Any) -> MediaEvent:
    if not hasattr(event, "mm_hashes"):
        return "cleared", ()
    return "stored" if "Stored" in type(event).__name__ else "removed", event.mm_hashes


class Loads(ECConnectorMetadata):  # type: ignore[misc]
    def __init__(self) -> None:
        self.items: dict[str, tuple[str, int]] = {}
        self.awaited: set[str] = set()


class MediaStore(ECConnectorBase):  # type: ignore[misc]
    """Holds the encoder's output for every item of an odd variant."""

    def __init__(self, vllm_config: Any, role: Any) -> None:
        super().__init__(vllm_config, role)
        self.held: set[str] = set()
        self.deferrals: Counter[str] = Counter()
        self.loads = Loads()

    def expect(self, arrive: Arrive) -> None:
        self.held.update(item.name for item in arrive.media if item.variant % 2)
        self.deferrals[arrive.request] = arrive.deferred_lookups

    def has_cache_item(self, identifier: str) -> bool:
        return identifier in self.held

    def ensure_cache_available(self, request: Any, num_computed_tokens: int) -> bool:
        """Every other question is put off, so that a request may have to wait while it runs."""
        name = request.request_id
        if self.deferrals[name] > 0:
            self.deferrals[name] -= 1
            if self.deferrals[name] % 2 == 0:
                self.loads.awaited.add(name)
        return name not in self.loads.awaited

    def update_state_after_alloc(self, request: Any, index: int) -> None:
        if (identifier := request.mm_features[index].identifier) in self.held:
            self.loads.items[identifier] = request.request_id, index

    def build_connector_meta(self, scheduler_output: Any) -> Loads:
        loads, self.loads = self.loads, Loads()
        # A victim's item may be evicted in the pass that took it on. vLLM's Mooncake connector
        # gives up such a load too.
        for identifier in scheduler_output.free_encoder_mm_hashes:
            loads.items.pop(identifier, None)
        return loads

    def _worker_half(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError("The simulator is this connector's worker.")

    start_load_caches = save_caches = _worker_half
