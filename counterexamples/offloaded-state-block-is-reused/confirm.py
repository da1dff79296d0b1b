"""The offloading connector stores a Mamba state from a block that the same step gives away."""

from harness import SAMPLED, Engine, ModelRunnerOutput
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.v1.outputs import DraftTokenIds
from vllm.v1.request import RequestStatus

OPTIONS = {"cpu_bytes_to_use": 1 << 16, "offload_prompt_only": False}
TRANSFER = {
    "kv_connector": "OffloadingConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": OPTIONS,
}


def loads_overwritten_state(retention):
    engine = Engine(
        groups=("full", "mamba"),
        num_blocks=12,
        max_model_len=64,
        caching=True,
        method="ngram",
        drafts=2,
        transfer=TRANSFER,
        cache={"prefix_cache_retention_interval": retention},
    )
    scheduler = engine.scheduler
    first = engine.add("a", 14, max_tokens=8)
    engine.add("b", range(500, 515), max_tokens=8)
    engine.step()

    # Two accepted drafts take 'a' from 14 computed tokens to 17, over the end of its first block.
    scheduler.update_draft_token_ids(DraftTokenIds(["a"], [[SAMPLED] * 2]))
    second = engine.launch()
    scheduler.update_from_output(second, ModelRunnerOutput(["a", "b"], [[SAMPLED] * 3, [SAMPLED]]))
    state = scheduler.kv_cache_manager.get_block_ids("a")[1][0]

    # 'b' needs two blocks, and one is free. Its last draft's state goes into the second.
    scheduler.update_draft_token_ids(DraftTokenIds(["b"], [[SAMPLED] * 2]))
    third = engine.launch()
    meta = third.kv_connector_metadata
    given_away = "b" in third.num_scheduled_tokens and (
        state in scheduler.kv_cache_manager.get_block_ids("b")[1]
    )
    unfenced = {
        int(job.dst_spec.block_ids[0])
        for number, job in meta.store_jobs.items()
        if list(job.src_spec.block_ids) == [state] and number not in (meta.jobs_to_flush or ())
    }
    jobs = [*second.kv_connector_metadata.store_jobs, *meta.store_jobs]
    done = OffloadingWorkerMetadata(completed_jobs=dict.fromkeys(jobs, 1))
    engine.retire(third, kv_connector_worker_meta=done)

    scheduler.finish_requests(["a", "b"], RequestStatus.FINISHED_ABORTED)
    engine.add("c", first.all_token_ids[:18])
    loads = engine.launch().kv_connector_metadata.load_jobs.values()
    loaded = any(unfenced.intersection(job.src_spec.block_ids.tolist()) for job in loads)
    print(
        f"Retention {retention}: block {state} given to 'b': {given_away}; stored for 'a' after"
        f" that step: {bool(unfenced)}; loaded by the next request: {loaded}"
    )
    return given_away and loaded


assert not loads_overwritten_state(0)
assert not loads_overwritten_state(16)
assert loads_overwritten_state(None)
