"""A failed load keeps its reservation, and waits behind a load that the reservation keeps out."""

from harness import Engine

NIXL = {
    "kv_connector": "NixlConnector",
    "kv_role": "kv_consumer",
    "kv_load_failure_policy": "recompute",
}
REMOTE = {"remote_engine_id": "p", "remote_request_id": "r", "remote_host": "p", "remote_port": 1}


def finished(policy, max_loras):
    # The pool holds either long prompt, but not both.
    engine = Engine(num_blocks=300, policy=policy, max_loras=max_loras, transfer=NIXL)
    params = REMOTE | {"do_remote_prefill": True, "remote_block_ids": [[1]]}
    failed = engine.add("failed", 3000, priority=1, lora=1, **params)
    engine.step()
    engine.add("short", 10, max_tokens=5, lora=2)
    engine.step(finished_recving={"failed"}, failed_recving={"failed"})
    engine.step()
    urgent = engine.add("urgent", 3000, **params)
    for _ in range(100):
        step = engine.launch()
        loading = urgent.status.name == "WAITING_FOR_REMOTE_KVS"
        engine.retire(step, finished_recving={"urgent"} if loading else None)
    free = engine.scheduler.kv_cache_manager.block_pool.get_num_free_blocks()
    print(
        f"{policy}, max_loras {max_loras}: the failed load is {failed.status.name}, "
        f"the urgent one {urgent.status.name}, and {free} blocks are free."
    )
    return [failed.is_finished(), urgent.is_finished()]


assert all(finished("fcfs", max_loras=1))
assert all(finished("priority", max_loras=2))
assert not any(finished("priority", max_loras=1))
