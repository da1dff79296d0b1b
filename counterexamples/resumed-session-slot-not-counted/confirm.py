from harness import Engine
from sessions import speak

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_consumer"}
REMOTE = {"remote_engine_id": "p", "remote_request_id": "r", "remote_host": "p", "remote_port": 1}

engine = Engine(max_num_seqs=2, transfer=NIXL)
slots = set()


def step(**connector_output):
    """Keep the worker's books: it frees a slot only when a step says so."""
    output, _ = engine.step(**connector_output)
    slots.difference_update(output.finished_req_ids, output.preempted_req_ids or ())
    slots.update(new.req_id for new in output.scheduled_new_reqs)


speak(engine, "session", range(100, 120), max_tokens=2)
speak(engine, "session", range(200, 210))
for name in "ab":
    engine.add(name, 32, 50, do_remote_prefill=True, remote_block_ids=[[1, 2]], **REMOTE)
step()
step(finished_recving={"a", "b"})  # The turn ends, and the session queues behind the two loads.
step()
print(f"With max_num_seqs 2, the worker must hold {sorted(slots)}.")
assert len(slots) == 3
