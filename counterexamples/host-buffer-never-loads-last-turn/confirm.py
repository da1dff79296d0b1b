"""A prefill node with a host buffer waits for the last turn's KV, and never asks for it."""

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

for device in ("cuda", "cpu"):
    prefill = Engine(transfer=NIXL | {"kv_buffer_device": device})
    request = prefill.add("b", 120, do_remote_decode=True, **LAST_TURN)
    reads = sum(len(prefill.step()[0].kv_connector_metadata.reqs_to_recv) for _ in range(5))
    print(f"With a {device} buffer the request is {request.status.name}, after {reads} reads.")
    assert request.status == RequestStatus.WAITING_FOR_REMOTE_KVS
    assert reads == (device == "cuda")
