"""The watchdog of a push load fires, and the request and its blocks stay where they are."""

from harness import Engine
from vllm.v1.request import RequestStatus

at_once = {"kv_connector_extra_config": {"push_registration_timeout": 0}}
decode = Engine(transfer={"kv_connector": "NixlPushConnector", "kv_role": "kv_consumer"} | at_once)
pool = decode.scheduler.kv_cache_manager.block_pool
free = pool.get_num_free_blocks()
peer = {"remote_engine_id": "prefill", "remote_host": "never contacted", "remote_port": 1}
ids = {"transfer_id": "t", "remote_request_id": "a"}
request = decode.add("a", 100, do_remote_prefill=True, tp_size=1, **peer, **ids)

steps, outputs = zip(*(decode.step() for _ in range(3)), strict=True)
assert not decode.scheduler.connector.connector_scheduler._push_registration_deadlines
assert request.status == RequestStatus.WAITING_FOR_REMOTE_KVS and not any(outputs)
naming_it = [
    field
    for step in steps
    for field, value in vars(step.kv_connector_metadata).items()
    if isinstance(value, dict | set) and "a" in value
]
assert naming_it == ["reqs_to_recv"], f"The workers hear of the timeout: {naming_it}."

decode.scheduler.finish_requests("a", RequestStatus.FINISHED_ABORTED)
told = decode.step()[0].kv_connector_metadata
assert not (told.reqs_to_recv or told.reqs_not_processed or told.push_registrations)
held = free - pool.get_num_free_blocks()
print(f"After its timeout and an abort, the request still holds {held} blocks.")
assert held == 7
