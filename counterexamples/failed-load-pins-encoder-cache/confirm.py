"""A request that a failed sync load winds back waits for room that it holds itself."""

from harness import Engine

TRANSFER = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}


def computed(fails):
    engine = Engine(
        transfer=TRANSFER | {"kv_load_failure_policy": "recompute"},
        max_num_batched_tokens=512,
        max_image=1000,
    )
    engine.scheduler.connector.get_num_new_matched_tokens = lambda request, local: (1024, False)
    request = engine.add("a", 2100, images=[(16, 1000), (1030, 1000)])
    step = engine.launch()
    failed = {step.scheduled_new_reqs[0].block_ids[0][1]} if fails else set()
    engine.retire(step, invalid_block_ids=failed)
    for _ in range(100):
        engine.step()
    print(f"After 100 steps, {request.num_computed_tokens} of 2100 tokens are computed.")
    return request.num_computed_tokens


assert computed(fails=False) == 2100
assert computed(fails=True) == 16
