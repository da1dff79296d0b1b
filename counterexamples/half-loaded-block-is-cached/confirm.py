"""A decode node with larger blocks caches one that it got half of, and a later request reads it."""

from harness import Engine

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
MODEL = {"groups": ("full", "sliding"), "window": 128, "caching": True, "transfer": NIXL}
PROMPT = 216

prefill, decode = Engine(**MODEL, block_size=16), Engine(**MODEL, block_size=32)
prefill.add("a", PROMPT, do_remote_decode=True)
ticket = prefill.step()[1]["a"].kv_transfer_params
first_sent = (-(-PROMPT // 16) - len(ticket["remote_block_ids"][1])) * 16

decode.add("a", PROMPT, **ticket)
_, loaded = decode.launch().kv_connector_metadata.reqs_to_recv["a"].local_block_ids
decode.step(finished_recving={"a"})
assert decode.step()[1]["a"].finished

decode.add("b", [*range(100, 292), 1])
(hit,) = decode.launch().scheduled_new_reqs
first_read = hit.num_computed_tokens - 127
print(f"Positions from {first_sent} were sent. The hit reads them from {first_read}.")
assert hit.block_ids[1][first_read // 32] == loaded[0]
assert (first_read, first_sent) == (65, 80)
