from harness import Engine

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_consumer"}
REMOTE = {"remote_engine_id": "p", "remote_request_id": "r", "remote_host": "p", "remote_port": 1}

options = {"async_scheduling": True, "policy": "priority", "transfer": NIXL}
engine = Engine(("full", "mamba"), 1024, num_blocks=9, **options)
engine.add("low", [1] * 1000, max_tokens=100, priority=1)
queued = engine.launch()
for name in ("x", "y"):
    engine.add(name, [2] * 1001, max_tokens=100)
engine.add("short", [3] * 10, max_tokens=24)

# Two steps are in flight, as in the engine. At position 1024 "low", "x" and "y" wait for blocks.
# "short" ends, "low" and "x" take its two blocks, and "low" is preempted for "y" in that step.
for _ in range(26):
    older, queued = queued, engine.launch()
    engine.retire(older)
assert queued.preempted_req_ids == {"low"}

engine.add("load", [4] * 500, do_remote_prefill=True, remote_block_ids=[[1], [2]], **REMOTE)
pull = engine.launch().kv_connector_metadata.reqs_to_recv["load"]
filled = {block for group in pull.local_block_ids for block in group}
print(f"A queued step zeroes {queued.new_block_ids_to_zero}, and the next starts to fill {filled}.")
assert filled & set(queued.new_block_ids_to_zero)

# The same zeroing under a store, which 0.35.0 has and 0.36.0 does not. "low" takes the blocks of
# three requests that have ended, whose stores are not reported yet, and is preempted for "x" in
# that step.
EXTRA = {"kv_connector_extra_config": {"cpu_bytes_to_use": 64 << 20}}
OFFLOADING = {"kv_connector": "OffloadingConnector", "kv_role": "kv_both", **EXTRA}
chunks = {"long_prefill_token_threshold": 64, "scheduler_reserve_full_isl": False}
options = {"caching": True, "policy": "priority", "transfer": OFFLOADING, **chunks}
engine = Engine(("full", "mamba"), num_blocks=17, max_model_len=208, **options)
for token in (9, 10, 11):
    engine.add(f"ends {token}", [token] * 16)
engine.add("low", [1] * 200, priority=1)
first, _ = engine.step()
engine.add("x", [5] * 16, max_tokens=30)
second, _ = engine.step()
third = engine.launch()
assert third.preempted_req_ids == {"low"}

notes = [step.kv_connector_metadata for step in (first, second, third)]
flushed = {job for note in notes for job in note.jobs_to_flush}
jobs = [job for note in notes for number, job in note.store_jobs.items() if number not in flushed]
read = {block for job in jobs for block in job.src_spec.block_ids.tolist()}
print(f"A step zeroes {third.new_block_ids_to_zero}, and does not wait for the stores of {read}.")
print("Zeroed under a store:", sorted(read & set(third.new_block_ids_to_zero)))
