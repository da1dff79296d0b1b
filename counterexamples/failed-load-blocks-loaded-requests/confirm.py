"""A failed load that has no room to recompute holds up the loaded requests behind it."""

from harness import Engine

NIXL = {
    "kv_connector": "NixlConnector",
    "kv_role": "kv_consumer",
    "kv_load_failure_policy": "recompute",
}
REMOTE = {"remote_engine_id": "p", "remote_request_id": "r", "remote_host": "p", "remote_port": 1}


def finished(groups, failing):
    engine = Engine(groups, num_blocks=10000, caching=True, transfer=NIXL)
    params = REMOTE | {"do_remote_prefill": True, "remote_block_ids": [[1]] * len(groups)}
    requests = [engine.add(str(i), [i] * 4000, **params) for i in range(50)]
    failing, reported = set(map(str, failing)), set()
    for _ in range(100):
        step = engine.launch()
        loads = {r.request_id for r in requests if r.status.name == "WAITING_FOR_REMOTE_KVS"}
        loads -= reported
        engine.retire(step, finished_recving=loads, failed_recving=loads & failing)
        reported |= loads
    count = sum(request.is_finished() for request in requests)
    free = engine.scheduler.kv_cache_manager.block_pool.get_num_free_blocks()
    print(f"{groups}, {len(failing)} failing: {count} finished, {free} blocks free.")
    return count


assert finished(("full", "sliding"), failing=[]) == 50
assert finished(("full",), failing=[0]) == 50
assert finished(("full", "sliding"), failing=[0]) == 0
assert finished(("full", "sliding"), failing=range(50)) == 0
