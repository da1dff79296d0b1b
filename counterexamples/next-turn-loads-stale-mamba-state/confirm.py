"""After accepted drafts the state is in a scratch block, and the decode node offers another."""

from harness import SAMPLED, Engine

NIXL = {
    "kv_connector": "NixlConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"bidirectional_kv_xfer": True},
}
MODEL = {"groups": ("full", "mamba"), "block_size": 1024, "method": "mtp", "drafts": 2}

prefill, decode = Engine(**MODEL, transfer=NIXL), Engine(**MODEL, transfer=NIXL)
prefill.add("a", 100, do_remote_decode=True)
request = decode.add("a", 100, max_tokens=4, **prefill.step()[1]["a"].kv_transfer_params)
decode.step(finished_recving={"a"})
decode.step()
request.spec_token_ids = [SAMPLED] * 2
step = decode.launch()
_, slots = decode.scheduler.kv_cache_manager.get_block_ids("a")
output = decode.retire(step, accepting={"a"})["a"]
assert output.kv_transfer_params, "The turn is not offered."

# The kernels write the state after each verified token to a slot of its own.
current = slots[len(output.new_token_ids) - 1]
_, offered = output.kv_transfer_params["remote_block_ids"]
tokens = output.kv_transfer_params["remote_num_tokens"]
print(f"The state after {tokens} tokens is in block {current} of {slots}. Offered: {offered}.")
assert (tokens, current, offered) == (103, slots[2], slots[:1])
