"""Layerwise Mooncake pairs local chunks as full attention, and refuses a prompt of two chunks."""

from types import SimpleNamespace

from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake

PROMPT = 200
layerwise = {"kv_connector_extra_config": {"transfer_mode": "layerwise"}}
transfer = {"kv_connector": "MooncakeConnector", "kv_role": "kv_consumer"} | layerwise
decode = Engine(groups=("full", "local"), window=128, transfer=transfer)
peer = {"remote_engine_id": "prefill", "remote_bootstrap_addr": "never contacted"}
decode.add("a", PROMPT, do_remote_prefill=True, transfer_id="t", **peer)
pull = decode.launch().kv_connector_metadata.reqs_to_recv["prefill"]["a"]

groups = decode.scheduler.kv_cache_config.transfer_groups
worker = SimpleNamespace(
    kv_cache_config=decode.scheduler.kv_cache_config,
    get_group_from_layer_name=lambda _: 1,
    _layer_specs={"local": groups[1]},
    _layer_index_by_name={"local": 1},
)
state = mooncake.RequestState("t", "a", (range(1, 14), range(14, 27)), PROMPT, PROMPT)
state.available_tokens[1] = PROMPT
meta = SimpleNamespace(
    worker_key="decode",
    req_blocks={"a": ("t", pull.local_block_ids)},
    req_num_external_tokens={"a": pull.num_external_tokens},
)
asker = mooncake.Destination("a", meta, SimpleNamespace(remote_group_by_layer={"local": 1}), ())
try:
    mooncake.MooncakeConnectorWorker._build_layer_transfer_task(worker, state, asker, "local", {})
except ValueError as error:
    print(f"The prefill node answers: {error}.")
    assert "disagrees" in str(error)
else:
    raise AssertionError("It did not raise.")
