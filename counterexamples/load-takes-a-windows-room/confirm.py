"""A load takes blocks that a running prefill's window needs, and the two swap places for ever."""

from unittest.mock import Mock

from harness import Engine

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}


def finished(reserves_whole_prompt):
    engine = Engine(
        ("full", "sliding"),
        block_size=2,
        window=4,
        num_blocks=24,
        max_model_len=32,
        transfer=NIXL,
        max_num_batched_tokens=2,
        long_prefill_token_threshold=1,
        max_num_seqs=2,
        scheduler_reserve_full_isl=reserves_whole_prompt,
    )
    # It stands for a store that has the first six tokens of a preempted request.
    engine.scheduler.connector.update_state_after_alloc = Mock()
    engine.scheduler.connector.get_num_new_matched_tokens = lambda request, computed: (
        (6, True) if request.num_preemptions else (0, False)
    )
    requests, reported = [engine.add(name, 31) for name in "ab"], set()
    for _ in range(2000):
        step = engine.launch()
        loads = {r.request_id for r in requests if r.status.name == "WAITING_FOR_REMOTE_KVS"}
        engine.retire(step, finished_recving=loads - reported)
        reported = loads
    count = sum(request.is_finished() for request in requests)
    print(f"{count} finished, after {sum(r.num_preemptions for r in requests)} preemptions.")
    return count


assert finished(reserves_whole_prompt=True) == 2
assert finished(reserves_whole_prompt=False) == 0
