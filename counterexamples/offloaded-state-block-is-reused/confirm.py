"""One step both stores a block as a Mamba boundary state and hands it out as a new block."""

from harness import Engine

EXTRA = {"cpu_bytes_to_use": 64 << 20, "offload_prompt_only": False}
OFFLOADING = {
    "kv_connector": "OffloadingConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": EXTRA,
}


def reused(num_blocks):
    engine = Engine(
        ("full", "mamba"),
        num_blocks=num_blocks,
        max_model_len=96,
        caching=True,
        cache={"prefix_cache_retention_interval": None},
        method="ngram",
        drafts=3,
        transfer=OFFLOADING,
        async_scheduling=True,
    )
    engine.add("a", [1] * 10, max_tokens=64)
    engine.add("b", [2] * 10, max_tokens=32)
    queue = []
    for _ in range(40):
        queue.append(step := engine.launch())
        tables = filter(None, step.scheduled_cached_reqs.new_block_ids)
        new = {block for table in tables for group in table for block in group}
        metadata = step.kv_connector_metadata
        for number, job in metadata.store_jobs.items():
            blocks = new.intersection(job.src_spec.block_ids.tolist())
            if blocks and number not in metadata.jobs_to_flush:
                print(f"A pool of {num_blocks}: a step stores {blocks}, and allocates it anew.")
                return True
        if len(queue) == 2:
            engine.retire(queue.pop(0), accepting={"a"})
    print(f"A pool of {num_blocks}: no store reads a new block.")
    return False


assert not reused(100)
assert reused(15)
