from harness import Engine

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_consumer"}
REMOTE = {"remote_engine_id": "p", "remote_request_id": "r", "remote_host": "p", "remote_port": 1}


def finished(match_unit, later):
    cache = {"prefix_match_unit": match_unit}
    engine = Engine(
        ("full", "mamba"), 1024, num_blocks=201, caching=True, cache=cache, transfer=NIXL
    )
    params = REMOTE | {"do_remote_prefill": True, "remote_block_ids": [[1, 2, 3], [4]]}
    # Each load takes 3 attention blocks and a state block, so 50 fill the pool.
    # The load of a prompt of 2497 tokens ends on a multiple of 16.
    requests = [engine.add(str(i), [i] * (later if i else 2497), **params) for i in range(60)]
    reported = set()
    for _ in range(100):
        step = engine.launch()
        loads = {r.request_id for r in requests if r.status.name == "WAITING_FOR_REMOTE_KVS"}
        engine.retire(step, finished_recving=loads - reported)
        reported |= loads
    count = sum(request.is_finished() for request in requests)
    free = engine.scheduler.kv_cache_manager.block_pool.get_num_free_blocks()
    print(f"Match unit {match_unit}: {len(reported)} loaded, {count} finished, {free} blocks free.")
    return count


assert finished(None, later=2497) == 60
assert finished(16, later=2497) == 0
# The first alone is enough while the scan stops at it (failed-load-blocks-loaded-requests).
finished(16, later=2500)
