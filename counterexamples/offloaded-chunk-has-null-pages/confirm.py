"""A window's chunk is stored from the null block, and a shorter prompt loads it as its KV."""

from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata

OFFLOADING = {
    "kv_connector": "OffloadingConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"cpu_bytes_to_use": 64 << 20, "block_size": 96},
}
engine = Engine(("full", "sliding"), window=128, caching=True, transfer=OFFLOADING)

# The GPU's cache has the prompt and the CPU's does not, as after an eviction there.
engine.add("a", 200, max_offload_tokens=0)
engine.step()
engine.add("b", 200, max_tokens=2)
jobs = engine.step()[0].kv_connector_metadata.store_jobs
(job,) = jobs.values()
first_chunk = job.src_spec.block_ids.tolist()[job.src_spec.group_sizes[0] :][:6]
print("The window's first chunk is stored from the blocks", first_chunk)
engine.step(kv_connector_worker_meta=OffloadingWorkerMetadata(dict.fromkeys(jobs, 1)))

shorter = engine.add("c", [*range(100, 196), 1])
loads = engine.launch().kv_connector_metadata.load_jobs
print(f"'c' has {shorter.num_computed_tokens} tokens loaded, and its window reaches back to 0.")
assert first_chunk[0] == 0 and loads and shorter.num_computed_tokens == 96
