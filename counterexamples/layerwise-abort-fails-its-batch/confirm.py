"""Layerwise Mooncake raises on the reply for a request that was aborted before it was scheduled."""

from types import SimpleNamespace

from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake
from vllm.v1.request import RequestStatus

layerwise = {"kv_connector_extra_config": {"transfer_mode": "layerwise"}}
decode = Engine(
    transfer={"kv_connector": "MooncakeConnector", "kv_role": "kv_consumer"} | layerwise
)
peer = {"remote_engine_id": "prefill", "remote_bootstrap_addr": "never contacted"}
for name in "ab":
    decode.add(name, 40, do_remote_prefill=True, transfer_id=name, **peer)
decode.scheduler.finish_requests("a", RequestStatus.FINISHED_ABORTED)
pulls = decode.launch().kv_connector_metadata.reqs_to_recv["prefill"]
assert set(pulls) == {"a", "b"}  # One message, whose requests all fail if its handler raises.

worker = SimpleNamespace(
    _received_layers={}, _layer_index_by_name={"layer": 0}, get_group_from_layer_name=lambda _: 0
)
pulls["a"].pull_tasks_count = 1
reply = SimpleNamespace(ok_reqs=["a"], covered_layers=["layer"])
try:
    mooncake.MooncakeConnectorWorker._check_layerwise_coverage(worker, reply, pulls)
except IndexError as error:
    print(f"The reply for the aborted request raises {error!r}.")
else:
    raise AssertionError("It did not raise.")
