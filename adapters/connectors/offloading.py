"""The offloading connector with its CPU tier. A key of the store is a CPU block's id."""

from typing import Any

from pagedcheck.adapters.cache_groups import BLOCK_BYTES
from pagedcheck.adapters.compat import first_module
from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.transfers import Flush, Load, Store, Transfer

_COMMON = "vllm.distributed.kv_transfer.kv_connector.v1.offloading.common"


class Offloading(Translator):
    name = "OffloadingConnector"

    @classmethod
    def options(cls, layout: Layout) -> dict[str, Any]:
        assert layout.config.connector is not None
        size = layout.config.connector.store_blocks * BLOCK_BYTES * layout.node.pipeline_stages
        prompt_only = not layout.config.connector.stores_decodes
        options = {"cpu_bytes_to_use": size, "offload_prompt_only": prompt_only}
        return {"kv_connector_extra_config": options}

    def transfers(self, metadata: Any) -> list[Transfer]:
        transfers: list[Transfer] = []
        for number, job in metadata.load_jobs.items():
            keys, blocks = _ends(job)
            pairs = list(zip(keys, blocks, strict=True))
            transfers.append(Load(job.req_id, pairs, getattr(job, "sync", False), number))
        for number, job in metadata.store_jobs.items():
            blocks, keys = _ends(job)
            transfers.append(Store(job.req_id, list(zip(keys, blocks, strict=True)), number))
        if metadata.jobs_to_flush:
            transfers.append(Flush(sorted(metadata.jobs_to_flush)))
        return transfers

    def worker_metadata(self, jobs: list[int]) -> Any:
        common: Any = first_module(_COMMON)
        num_workers = self.layout.node.pipeline_stages
        return common.OffloadingWorkerMetadata(completed_jobs=dict.fromkeys(jobs, num_workers))


def _ends(job: Any) -> tuple[list[int], list[int]]:
    source, target = getattr(job, "transfer_spec", None) or (job.src_spec, job.dst_spec)
    return source.block_ids.tolist(), target.block_ids.tolist()
