"""Mooncake Store. A key of the store is a block hash.

Its hit logic lives in the worker, behind a socket. That half is modelled here, for one group of
full attention and a store that never evicts.
"""

import importlib
from collections.abc import Sequence
from typing import Any

from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.adapters.drift import has
from pagedcheck.adapters.hardware.threads import running
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.protocols.transfers import Load, Store, Transfer

NEEDED_BY = ("offloading",)
_data: Any = importlib.import_module(
    "vllm.distributed.kv_transfer.kv_connector.v1.mooncake.store.data"
)
_scheduler: Any = importlib.import_module(
    "vllm.distributed.kv_transfer.kv_connector.v1.mooncake.store.scheduler"
)


class _LookupClient:
    """Stands in for `LookupKeyClient`, whose constructor opens a socket and a thread pool."""

    def __init__(self, vllm_config: Any) -> None:
        self.keys: set[bytes] = set()
        self.block_size = 0
        self.drops_last_hit = False

    def lookup(self, request: str, num_tokens: int, hashes: Sequence[bytes], **_: Any) -> Any:
        def hit(limit: int) -> int:
            usable = hashes[: limit // self.block_size]
            run = next((i for i, key in enumerate(usable) if key not in self.keys), len(usable))
            return max(run - self.drops_last_hit, 0) * self.block_size

        # The last token must be computed, for its logits.
        tokens = hit(num_tokens) if hit(num_tokens) < num_tokens else hit(num_tokens - 1)
        return _data.MooncakeLookupResult(tokens) if has("MooncakeLookupResult") else tokens

    def discard(self, request: str) -> None:
        pass


class MooncakeStore(Translator):
    name = "MooncakeStoreConnector"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.client = self.connector.connector_scheduler.client
        self.client.block_size = self.layout.scheduler_block_size
        self.client.drops_last_hit = self.traits.drops_last_hit
        self.keys_by_job: dict[int, list[bytes]] = {}

    @classmethod
    def prepare(cls) -> None:
        if not has("MooncakeStoreWorkerMetadata"):
            raise Unsupported("this Mooncake Store has no store jobs, which the model needs")
        real = _scheduler.LookupKeyClient
        _scheduler.LookupKeyClient = lambda config: (real if running() else _LookupClient)(config)

    def transfers(self, metadata: Any) -> list[Transfer]:
        transfers: list[Transfer] = []
        size = self.client.block_size
        for meta in metadata.requests:
            pairs = list(zip(meta.block_hashes, meta.block_ids[0], strict=False))
            load = meta.load_spec
            if load is not None and load.can_load:
                first, end = load.vllm_cached_tokens // size, load.kvpool_cached_tokens // size
                transfers.append(Load(meta.req_id, pairs[first:end]))
            if meta.can_save:
                saved = pairs[: meta.token_len_chunk // size]
                new = [pair for pair in saved if pair[0] not in self.client.keys]
                self.keys_by_job[meta.store_job_id] = [key for key, _ in new]
                transfers.append(Store(meta.req_id, new, meta.store_job_id))
        return transfers

    def worker_metadata(self, jobs: list[int]) -> Any:
        for job in jobs:
            self.client.keys.update(self.keys_by_job.pop(job))
        return _data.MooncakeStoreWorkerMetadata(dict.fromkeys(jobs, self.num_workers))
