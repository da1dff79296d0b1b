"""A request that is preempted after it has read the last turn waits for it again, with no read."""

from conversations import NIXL, last_turn
from harness import Engine
from vllm.v1.request import RequestStatus

prefill = Engine(transfer=NIXL, caching=True, max_num_batched_tokens=1024)
request = prefill.add("b", 3000, do_remote_decode=True, **last_turn(100))
assert "b" in prefill.step(finished_recving={"b"})[0].kv_connector_metadata.reqs_to_recv
assert prefill.step()[0].num_scheduled_tokens == {"b": 1024}

assert prefill.scheduler.reset_prefix_cache(reset_running_requests=True)
reads = sum(len(prefill.step()[0].kv_connector_metadata.reqs_to_recv) for _ in range(5))
print(f"After its preemption the request is {request.status.name}, and {reads} reads follow.")
assert (request.status, reads) == (RequestStatus.WAITING_FOR_REMOTE_KVS, 0)
