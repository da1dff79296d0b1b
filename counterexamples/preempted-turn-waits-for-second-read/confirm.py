"""A request that is preempted after it has read the last turn waits for it again, with no read."""

from harness import Engine
from vllm.v1.request import RequestStatus

NIXL = {
    "kv_connector": "NixlConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"bidirectional_kv_xfer": True},
}
LAST_TURN = {
    "remote_block_ids": [list(range(1, 8))],
    "remote_num_tokens": 100,
    "remote_engine_id": "decode",
    "remote_request_id": "a",
    "remote_host": "never contacted",
    "remote_port": 0,
}

prefill = Engine(transfer=NIXL, caching=True, max_num_batched_tokens=1024)
request = prefill.add("b", 3000, do_remote_decode=True, **LAST_TURN)
assert "b" in prefill.step(finished_recving={"b"})[0].kv_connector_metadata.reqs_to_recv
assert prefill.step()[0].num_scheduled_tokens == {"b": 1024}

assert prefill.scheduler.reset_prefix_cache(reset_running_requests=True)
reads = sum(len(prefill.step()[0].kv_connector_metadata.reqs_to_recv) for _ in range(5))
print(f"After its preemption the request is {request.status.name}, and {reads} reads follow.")
assert (request.status, reads) == (RequestStatus.WAITING_FOR_REMOTE_KVS, 0)
