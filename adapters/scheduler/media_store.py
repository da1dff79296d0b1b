"""A simulated encoder connector, and the encoder cache's events."""

from collections import Counter
from typing import Any

from vllm.distributed.ec_transfer.ec_connector.base import ECConnectorBase, ECConnectorMetadata

from pagedcheck.adapters.drift import has
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.reports import MediaEvent
from pagedcheck.spec.scenario import Arrive

NEEDED_BY = ("encoder-cache",)


def configs(layout: Layout) -> dict[str, Any]:
    if not has("VllmConfig.ec_events_config"):
        raise Unsupported("this vLLM's encoder cache sends no events")
    return {
        "ec_transfer_config": {
            "ec_connector": MediaStore.__name__,
            "ec_connector_module_path": __name__,
            "ec_role": "ec_consumer",
            "engine_id": layout.name,
        },
        "ec_events_config": {"enable_ec_cache_events": True, "publisher": "null"},
    }


class MediaEventSubscriber:
    def __init__(self, scheduler: Any) -> None:
        self.batches: list[Any] = []
        self.store: MediaStore = scheduler.get_ec_connector()
        scheduler.ec_event_publisher.publish = self.batches.append

    def take(self) -> list[MediaEvent]:
        events = [_translate(event) for batch in self.batches for event in batch.events]
        self.batches.clear()
        return events


def _translate(event: Any) -> MediaEvent:
    from vllm.distributed.ec_transfer.ec_events import ECRemoved, ECStored

    if isinstance(event, ECStored):
        return "stored", event.mm_hashes
    return ("removed", event.mm_hashes) if isinstance(event, ECRemoved) else ("cleared", ())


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
        later = (item for options in arrive.turn_options for item in options.media)
        self.held.update(item.name for item in (*arrive.media, *later) if item.variant % 2)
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

    def cancel_pending_load(self, identifier: str) -> bool:
        return self.loads.items.pop(identifier, None) is not None

    def build_connector_meta(self, scheduler_output: Any) -> Loads:
        loads, self.loads = self.loads, Loads()
        # A victim's item may be evicted in the pass that took it on. Where the scheduler has no way
        # to cancel that load, vLLM's Mooncake connector gives it up by itself.
        if not has("ECConnectorBase.cancel_pending_load"):
            for identifier in scheduler_output.free_encoder_mm_hashes:
                loads.items.pop(identifier, None)
        return loads

    def _worker_half(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError("The simulator is this connector's worker.")

    start_load_caches = save_caches = _worker_half
