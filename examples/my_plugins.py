"""A scheduler, a connector with its translator, and an invariant. See docs/plugins.md."""

from dataclasses import dataclass, field

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
)
from vllm.v1.core.sched.scheduler import Scheduler

import pagedcheck


class ShortestFirst(Scheduler):
    def schedule(self, *args, **kwargs):
        self.running.sort(key=lambda request: request.num_tokens)
        return super().schedule(*args, **kwargs)


@dataclass
class Orders(KVConnectorMetadata):
    loads: list = field(default_factory=list)
    saves: list = field(default_factory=list)


class DictConnector(KVConnectorBase_V1):
    """Saves a finished request's full blocks under their hashes, and loads them for later ones."""

    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        self.block_size = vllm_config.cache_config.block_size
        self.saved, self.saving, self.first_block = set(), {}, {}
        self.orders = Orders()

    def keys(self, request):
        return request.block_hashes

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        first = self.first_block[request.request_id] = num_computed_tokens // self.block_size
        wanted = self.keys(request)[first : (request.num_tokens - 1) // self.block_size]
        found = next((i for i, key in enumerate(wanted) if key not in self.saved), len(wanted))
        return found * self.block_size, found > 0

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        if num_external_tokens:
            pairs = list(zip(self.keys(request), blocks.get_block_ids()[0], strict=False))
            first = self.first_block[request.request_id]
            end = first + num_external_tokens // self.block_size
            self.orders.loads.append((request.request_id, pairs[first:end]))

    def request_finished(self, request, block_ids):
        # The last token was sampled and never computed. An abort may have cut anything short.
        full = (request.num_tokens - 1) // self.block_size
        pairs = list(zip(self.keys(request), block_ids[:full], strict=False))
        if not pairs or request.status.name == "FINISHED_ABORTED":
            return False, None
        self.saving[request.request_id] = [key for key, _ in pairs]
        self.orders.saves.append((request.request_id, pairs))
        return True, None

    def update_connector_output(self, connector_output):
        for request_id in connector_output.finished_sending or ():
            self.saved.update(self.saving.pop(request_id))

    def build_connector_meta(self, scheduler_output):
        orders, self.orders = self.orders, Orders()
        return orders

    # It has no worker half. The translator stands for one.
    def start_load_kv(self, *args, **kwargs): ...
    def wait_for_layer_load(self, *args, **kwargs): ...
    def save_kv_layer(self, *args, **kwargs): ...
    def wait_for_save(self): ...


class DictTranslator:
    def __init__(self, connector):
        self.connector = connector

    def transfers(self, metadata):
        loads = [pagedcheck.Load(request, pairs) for request, pairs in metadata.loads]
        return loads + [pagedcheck.Store(request, pairs) for request, pairs in metadata.saves]


class NoEmptyChunks(pagedcheck.Invariant):
    name = "mine.no-empty-chunks"

    def on_step(self, step):
        for work in step.work:
            if work.num_tokens == 0:
                self.fail(f"Request {work.request!r} is scheduled with no tokens.")
