"""A load from the CPU leaves a window's block unwritten, and a later request hits that block."""

from harness import Engine
from vllm.v1.simple_kv_offload.metadata import SimpleCPUOffloadWorkerMetadata

STORE = {
    "kv_connector": "SimpleCPUOffloadConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"num_cpu_blocks": 256},
}


def drain(engine):
    """Step until idle. Every copy ends in the step that starts it. Returns the blocks loaded."""
    loaded = set()
    for _ in range(20):
        step = engine.launch()
        job = step.kv_connector_metadata
        loaded.update(job.load_gpu_blocks)
        stored = {job.store_event: 1} if job.store_gpu_blocks else {}
        engine.retire(
            step,
            finished_recving=set(job.load_event_to_reqs.get(job.load_event, ())),
            kv_connector_worker_meta=SimpleCPUOffloadWorkerMetadata(stored),
        )
    assert not engine.scheduler.has_requests()
    return loaded


def hits_unwritten_block(modules, retention_interval):
    engine = Engine(
        ("full", "sliding"),
        window=128,
        caching=True,
        method="mtp",
        drafts=modules,
        mtp_modules=modules,
        transfer=STORE,
        cache={"prefix_cache_retention_interval": retention_interval},
    )
    engine.add("a", 520)
    drain(engine)
    assert engine.scheduler.reset_prefix_cache()
    engine.add("b", 520)
    loaded = drain(engine)
    assert loaded
    # It shares one block less than the 512 tokens that were loaded.
    request = engine.add("c", 504)
    blocks, hit, _ = engine.scheduler.kv_cache_manager.get_computed_blocks(request)
    window = {block.block_id for block in blocks.blocks[1] if not block.is_null}
    print(
        f"{modules} MTP modules, retention interval {retention_interval}: a hit of {hit} tokens,"
        f" whose window has the unwritten blocks {sorted(window - loaded)}."
    )
    return bool(window - loaded)


assert not hits_unwritten_block(2, None)
assert not hits_unwritten_block(3, 0)
assert hits_unwritten_block(3, None)
assert hits_unwritten_block(3, 16)
