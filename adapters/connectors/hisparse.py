"""HiSparse, whose sparse layers keep their KV in a host pool and only some pages on the GPU."""

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.hisparse import connector as real
from vllm.platforms import current_platform

from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.adapters.planner.layers import page_bytes
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.transfers import Spill, Tiering

NEEDED_BY = ("hisparse",)
_SOURCE, _HOT = 0, 3
"""Among vLLM's cache groups, those of the host pool and of the hot regions."""


class HiSparse(Translator):
    name = "HiSparseConnector"

    @classmethod
    def prepare(cls) -> None:
        """The base class has all that the scheduler and the planner ask of a backend."""
        # Two strings, so that `drift` sees the module and the class.
        backend = "vllm.v1.hisparse.backend", "HiSparseBackend"
        type(current_platform).get_hisparse_backend_cls = classmethod(lambda _: ".".join(backend))

    @classmethod
    def options(cls, layout: Layout) -> dict[str, Any]:
        assert layout.config.connector is not None
        host_bytes = layout.config.connector.store_blocks * page_bytes(layout)
        return {"kv_connector_extra_config": {"host_pool_gib": host_bytes / 2**30}}

    def _tap(self, connector: Any) -> None:
        """It claims no tokens and keeps no blocks, so its calls have nothing to judge."""

    def tiering(self, output: Any) -> Tiering:
        metadata, cached = output.kv_connector_metadata, output.scheduled_cached_reqs
        tables = dict(zip(cached.req_ids, cached.new_block_ids, strict=True))
        tables.update((new.req_id, new.block_ids) for new in output.scheduled_new_reqs)
        return Tiering(
            host_blocks={name: blocks[_SOURCE] for name, blocks in tables.items() if blocks},
            hot_blocks={name: blocks[_HOT] for name, blocks in tables.items() if blocks},
            residency={
                name: dict(zip(update.pages, update.block_ids[0], strict=True))
                for name, update in metadata.residency_updates.items()
            },
            spills=[
                Spill(page.transfer_id, page.resident_block_ids[0], page.host_block_id)
                for page in metadata.command.page_transfers
            ],
            all_resident=metadata.all_context_pages_resident,
        )

    def worker_metadata(self, jobs: list[int]) -> Any:
        counts = dict.fromkeys(jobs, 1)
        return real.HiSparseConnectorWorkerMetadata(counts, counts)
