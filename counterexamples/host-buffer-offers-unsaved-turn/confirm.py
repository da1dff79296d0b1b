"""A decode node with a host buffer offers the KV of its output, which it never copied there."""

from harness import Engine

NIXL = {
    "kv_connector": "NixlConnector",
    "kv_role": "kv_both",
    "kv_buffer_device": "cpu",
    "kv_connector_extra_config": {"bidirectional_kv_xfer": True},
}

prefill, decode = Engine(transfer=NIXL), Engine(transfer=NIXL)
prefill.add("a", 20, do_remote_decode=True)
request = decode.add("a", 20, max_tokens=100, **prefill.step()[1]["a"].kv_transfer_params)
(staged,) = decode.launch().kv_connector_metadata.reqs_to_recv["a"].local_block_ids
decode.step(finished_recving={"a"})
while not request.is_finished():
    step, outputs = decode.step()
    assert not step.kv_connector_metadata.reqs_to_save

assert outputs["a"].kv_transfer_params, "The turn is not offered."
(offered,) = outputs["a"].kv_transfer_params["remote_block_ids"]
print(f"Blocks {offered} are offered, and only {staged} were ever in the host buffer.")
assert (len(staged), len(offered)) == (2, 8)
