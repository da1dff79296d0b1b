"""A prefill node with a host buffer waits for the last turn's KV, and never asks for it."""

from conversations import NIXL, last_turn
from harness import Engine
from vllm.v1.request import RequestStatus

for device in ("cuda", "cpu"):
    prefill = Engine(transfer=NIXL | {"kv_buffer_device": device})
    request = prefill.add("b", 120, do_remote_decode=True, **last_turn(100))
    reads = sum(len(prefill.step()[0].kv_connector_metadata.reqs_to_recv) for _ in range(5))
    print(f"With a {device} buffer the request is {request.status.name}, after {reads} reads.")
    assert request.status == RequestStatus.WAITING_FOR_REMOTE_KVS
    assert reads == (device == "cuda")
