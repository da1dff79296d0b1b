"""With three drafts on the prefill node and one on the decode node, Mooncake loads too much."""

from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector

MODEL = {"method": "mtp", "mtp_modules": 3}
MOONCAKE = {"kv_connector": "MooncakeConnector"}
PROMPT = 100

prefill = Engine(**MODEL, drafts=3, transfer=MOONCAKE | {"kv_role": "kv_producer"})
prefill.add("a", PROMPT, do_remote_decode=True, transfer_id="t")
step, outputs = prefill.step()
computed = step.num_scheduled_tokens["a"]
_, offered = prefill.launch().kv_connector_metadata.reqs_to_send["a"]
assert not outputs["a"].kv_transfer_params

decode = Engine(**MODEL, drafts=1, transfer=MOONCAKE | {"kv_role": "kv_consumer"})
peer = {"remote_engine_id": "prefill", "remote_bootstrap_addr": "never contacted"}
request = decode.add("a", PROMPT, do_remote_prefill=True, transfer_id="t", **peer)
targets = decode.launch().kv_connector_metadata.reqs_to_recv["prefill"]["a"].local_block_ids

groups = decode.scheduler.kv_cache_config.kv_cache_groups
*_, refusal = mooncake_connector._grouped_block_pairs(offered, targets, groups, 1)
print(f"Computed {computed} tokens, loaded {request.num_computed_tokens}. Refusal: {refusal}.")
assert (computed, request.num_computed_tokens, refusal) == (PROMPT - 2, PROMPT, None)
