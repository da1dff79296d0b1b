"""Two loads end, and the urgent one needs blocks that the other holds."""

from harness import Engine

BENCH = {"kv_connector": "DecodeBenchConnector", "kv_role": "kv_both"}
STORED = {"early": 80, "urgent": 48}


def unfinished(policy):
    options = {"policy": policy, "scheduler_reserve_full_isl": False, "transfer": BENCH}
    engine = Engine(num_blocks=11, max_model_len=128, **options)
    # A store that has the start of each prompt, and loads it asynchronously.
    connector = engine.scheduler.connector
    connector.get_num_new_matched_tokens = lambda request, _: (STORED[request.request_id], True)
    connector.update_state_after_alloc = lambda *_: None
    engine.add("early", [1] * 96, priority=1)
    engine.step()
    engine.add("urgent", [2] * 96)
    engine.step(finished_recving=set(STORED))
    for _ in range(50):
        engine.step()
    left = engine.scheduler.get_num_unfinished_requests()
    print(f"With the policy {policy}, {left} requests are left after 50 steps.")
    return left


assert unfinished("fcfs") == 0
assert unfinished("priority") == 2
