"""Mooncake lists Mamba's scratch blocks, so a node with more drafts sends one as the state."""

from harness import Engine

MODEL = {"groups": ("full", "mamba"), "block_size": 544}
MOONCAKE = {"kv_connector": "MooncakeConnector"}

prefill = Engine(**MODEL, method="ngram", drafts=1, transfer=MOONCAKE | {"kv_role": "kv_producer"})
prefill.add("a", 1000, do_remote_decode=True, transfer_id="t")
step, _ = prefill.step()
state = step.scheduled_new_reqs[0].block_ids[1][0]
_, (_, offered) = prefill.launch().kv_connector_metadata.reqs_to_send["a"]

decode = Engine(**MODEL, transfer=MOONCAKE | {"kv_role": "kv_consumer"})
peer = {"remote_engine_id": "prefill", "remote_bootstrap_addr": "never contacted"}
decode.add("a", 1000, do_remote_prefill=True, transfer_id="t", **peer)
_, targets = decode.launch().kv_connector_metadata.reqs_to_recv["prefill"]["a"].local_block_ids

sent = offered[-len(targets) :]  # The worker keeps the end of the longer list.
print(f"The state is in block {state}. Offered {offered}, wanted {len(targets)}, sent {sent}.")
assert state not in sent
