"""A layerwise prefill node raises when it preempts a request."""

from harness import Engine

layerwise = {"kv_connector_extra_config": {"transfer_mode": "layerwise"}}
transfer = {"kv_connector": "MooncakeConnector", "kv_role": "kv_producer"} | layerwise
prefill = Engine(transfer=transfer, num_blocks=7, max_model_len=96, long_prefill_token_threshold=16)
for name in "ab":
    prefill.add(name, 64, do_remote_decode=True, transfer_id=name)
try:
    for _ in range(4):
        prefill.step()
except RuntimeError as error:
    print(f"The scheduler raises {error!r}.")
    assert "preemption" in str(error)
else:
    raise AssertionError("It did not raise.")
