"""A loaded one-token prompt keeps its block, and waits behind a request that needs that block."""

from harness import Engine

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_consumer"}
REMOTE = {"remote_engine_id": "p", "remote_request_id": "r", "remote_host": "p", "remote_port": 1}


def finished(prompt):
    # 256 blocks hold max_model_len, and one more is the null block.
    engine = Engine(num_blocks=257, max_model_len=4096, max_loras=1, transfer=NIXL)
    params = REMOTE | {"do_remote_prefill": True, "remote_block_ids": [[1]]}
    loaded = engine.add("loaded", prompt, lora=1, **params)
    long = engine.add("long", 4070, max_tokens=20, lora=2)
    engine.step(finished_recving={"loaded"})
    for _ in range(100):
        engine.step()
    print(f"A loaded prompt of {prompt}: it is {loaded.status.name}, the other {long.status.name}.")
    return [loaded.is_finished(), long.is_finished()]


assert all(finished(2))
assert not any(finished(1))
