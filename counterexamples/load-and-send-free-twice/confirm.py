"""A request aborted during a load, whose connector also keeps its blocks, is freed too early."""

from harness import Engine
from vllm.v1.request import RequestStatus

for first, second in [
    ("finished_sending", "finished_recving"),
    ("finished_recving", "finished_sending"),
]:
    engine = Engine(transfer={"kv_connector": "NixlConnector", "kv_role": "kv_both"})
    scheduler = engine.scheduler
    # Answer as HF3FSKVConnector does: load asynchronously, and keep every request's blocks.
    scheduler.connector.get_num_new_matched_tokens = lambda request, local: (992, True)
    scheduler.connector.request_finished_all_groups = lambda request, blocks: (True, None)
    pool = scheduler.kv_cache_manager.block_pool

    engine.add("a", 1000)
    engine.step()
    scheduler.finish_requests("a", RequestStatus.FINISHED_ABORTED)
    before = pool.get_num_free_blocks()
    engine.step(**{first: {"a"}})
    freed = pool.get_num_free_blocks() - before
    try:
        engine.step(**{second: {"a"}})
        crashed = False
    except AssertionError:
        crashed = True
    print(f"{first} alone frees {freed} blocks; {second} then fails an assertion: {crashed}")
    assert freed and crashed
