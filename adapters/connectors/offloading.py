"""The offloading connector with its CPU tier. A key of the store is a CPU block's id."""

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.offloading import common

from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.adapters.drift import has
from pagedcheck.adapters.planner.layers import page_bytes
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.transfers import Flush, Load, Store, Transfer

NEEDED_BY = ("offloading",)


class Offloading(Translator):
    name = "OffloadingConnector"

    @classmethod
    def options(cls, layout: Layout) -> dict[str, Any]:
        config, connector = layout.config, layout.config.connector
        assert connector is not None
        # A block of the pool has a page of each layer in a group, and alike layers share one.
        pages = [group.page for group in config.groups]
        block = page_bytes(layout) * (max(pages) if config.is_hybrid else sum(pages))
        workers = layout.node.pipeline_stages * config.context_parallel
        options = {
            "cpu_bytes_to_use": connector.store_blocks * block * workers,
            "offload_prompt_only": not connector.stores_decodes,
            "store_threshold": connector.store_threshold,
            "eviction_policy": connector.eviction,
        }
        if connector.sync_load_blocks:
            if not has("sync_load_budget_bytes"):
                raise Unsupported("this vLLM's offloading has no sync loads")
            options["sync_load_budget_bytes"] = connector.sync_load_blocks * block
        return {"kv_connector_extra_config": options}

    def transfers(self, metadata: Any) -> list[Transfer]:
        transfers: list[Transfer] = []
        for number, job in metadata.load_jobs.items():
            keys, blocks = _ends(job)
            pairs = list(zip(keys, blocks, strict=True))
            is_sync = has("TransferJob.sync") and job.sync
            transfers.append(Load(job.req_id, pairs, is_sync, number))
        for number, job in metadata.store_jobs.items():
            blocks, keys = _ends(job)
            transfers.append(Store(job.req_id, list(zip(keys, blocks, strict=True)), number))
        if metadata.jobs_to_flush:
            transfers.append(Flush(sorted(metadata.jobs_to_flush)))
        return transfers

    def worker_metadata(self, jobs: list[int]) -> Any:
        completed = dict.fromkeys(jobs, self.num_workers)
        return common.OffloadingWorkerMetadata(completed_jobs=completed)


def _ends(job: Any) -> tuple[list[int], list[int]]:
    source, target = (
        job.transfer_spec if has("TransferJob.transfer_spec") else (job.src_spec, job.dst_spec)
    )
    return source.block_ids.tolist(), target.block_ids.tolist()
