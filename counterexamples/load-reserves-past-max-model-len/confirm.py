from harness import Engine

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_consumer"}
REMOTE = {"remote_engine_id": "p", "remote_request_id": "r", "remote_host": "p", "remote_port": 1}


def admitted(**transfer):
    # 256 blocks hold max_model_len, and one more is the null block.
    engine = Engine(num_blocks=257, max_model_len=4096, method="eagle", drafts=3, transfer=NIXL)
    requests = [engine.add("long", 4085, **transfer), engine.add("short", 10)]
    for _ in range(100):
        engine.step()
    states = [request.status.name for request in requests]
    print("With" if transfer else "Without", "a load, after 100 steps:", states)
    return [state != "WAITING" for state in states]


assert all(admitted())
assert not any(admitted(do_remote_prefill=True, remote_block_ids=[list(range(256))], **REMOTE))
