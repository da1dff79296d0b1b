"""A layerwise prefill node raises after a cache reset that preempts its running requests."""

from harness import Engine

layerwise = {"kv_connector_extra_config": {"transfer_mode": "layerwise"}}
transfer = {"kv_connector": "MooncakeConnector", "kv_role": "kv_producer"} | layerwise
prefill = Engine(transfer=transfer, caching=True, max_num_batched_tokens=32, max_num_seqs=1)
prefill.add("a", 64, do_remote_decode=True, transfer_id="a")
prefill.step()
assert prefill.scheduler.reset_prefix_cache(reset_running_requests=True)
try:
    prefill.step()
except RuntimeError as error:
    print(f"The scheduler raises {error!r}.")
    assert "preemption" in str(error)
else:
    raise AssertionError("It did not raise.")
