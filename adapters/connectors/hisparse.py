"""HiSparse, whose sparse layers keep their KV in a host pool and only some pages on the GPU."""

from functools import cache
from typing import Any

from pagedcheck.adapters.compat import first_module
from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.transfers import Spill, Tiering

_CONNECTOR = "vllm.distributed.kv_transfer.kv_connector.v1.hisparse.connector"
_SOURCE, _HOT = 0, 3


@cache
def _real() -> Any:
    if (module := first_module(_CONNECTOR)) is None:
        raise Unsupported("this vLLM has no HiSparseConnector")
    return module


def __getattr__(name: str) -> Any:
    """Under its own name the connector makes vLLM ask for a GPU and a model with an indexer."""
    if name != HiSparse.name:
        raise AttributeError(name)
    return _real().HiSparseConnector


class HiSparse(Translator):
    name = "Renamed"
    module = __name__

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
        return _real().HiSparseConnectorWorkerMetadata(counts, counts)
