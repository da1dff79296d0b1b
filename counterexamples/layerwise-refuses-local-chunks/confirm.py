"""Layerwise Mooncake pairs local chunks as full attention, and refuses a prompt of two chunks."""

from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake

PROMPT = 200
layerwise = {"kv_connector_extra_config": {"transfer_mode": "layerwise"}}
transfer = {"kv_connector": "MooncakeConnector", "kv_role": "kv_consumer"} | layerwise
decode = Engine(groups=("full", "local"), window=128, transfer=transfer)
peer = {"remote_engine_id": "prefill", "remote_bootstrap_addr": "never contacted"}
decode.add("a", PROMPT, do_remote_prefill=True, transfer_id="t", **peer)
pull = decode.launch().kv_connector_metadata.reqs_to_recv["prefill"]["a"]

start = PROMPT - pull.num_external_tokens
sources, targets = range(1, 14), pull.local_block_ids[1]
try:
    mooncake._build_pending_block_slice(sources, targets, PROMPT, PROMPT, None, 16, True, start)
except ValueError as error:
    print(f"The prefill node answers: {error}.")
    assert "disagrees" in str(error)
else:
    raise AssertionError("It did not raise.")
