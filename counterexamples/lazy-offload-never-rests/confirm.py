"""An idle engine copies blocks to the CPU for ever, if they don't all fit there."""

from harness import Engine
from vllm.v1.simple_kv_offload.metadata import SimpleCPUOffloadWorkerMetadata


def rests(cpu_blocks):
    """A budget of 512 tokens has the connector watch the next 64 blocks to be evicted."""
    extra = {"lazy_offload": True, "num_cpu_blocks": cpu_blocks}
    store = {"kv_connector": "SimpleCPUOffloadConnector", "kv_role": "kv_both"}
    engine = Engine(
        num_blocks=257,
        caching=True,
        transfer=store | {"kv_connector_extra_config": extra},
        max_num_batched_tokens=512,
    )
    requests = [engine.add(str(token), [token] * 512) for token in range(8)]
    done, copies = {}, 0
    for _ in range(200):
        if not engine.scheduler.has_requests():
            break
        step = engine.launch()
        engine.retire(step, kv_connector_worker_meta=SimpleCPUOffloadWorkerMetadata(done))
        job = step.kv_connector_metadata
        done = {job.store_event: 1} if job.store_gpu_blocks else {}
        copies += len(job.store_gpu_blocks)
    assert all(request.is_finished() for request in requests)
    is_idle, resets = not engine.scheduler.has_requests(), engine.scheduler.reset_prefix_cache()
    print(f"{cpu_blocks} CPU blocks: {copies} copies. Idle: {is_idle}. Cache reset: {resets}.")
    return is_idle


assert rests(cpu_blocks=80)
assert not rests(cpu_blocks=48)
