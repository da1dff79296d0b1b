"""A block that two prefill chunks share is copied to the host after the first chunk only."""

from harness import Engine

STAGED = {"kv_connector": "NixlConnector", "kv_role": "kv_producer", "kv_buffer_device": "cpu"}

# Both prompts share the first step, which cuts the second at 8192 - 1000 = 7192, in mid-block.
for prompt in (7195, 9000):
    engine = Engine(transfer=STAGED, num_blocks=2048, max_model_len=16384)
    engine.add("other", 1000, do_remote_decode=True)
    request = engine.add("a", prompt, do_remote_decode=True)
    computed_at_copy = {}
    while not request.is_finished():
        step, outputs = engine.step()
        save = step.kv_connector_metadata.reqs_to_save.get("a")
        for block in save.local_block_ids[0] if save else ():
            computed_at_copy[block] = request.num_computed_tokens

    (offered,) = outputs["a"].kv_transfer_params["remote_block_ids"]
    stale = [p for p in range(prompt) if p >= computed_at_copy.get(offered[p // 16], 0)]
    print(f"Of {prompt} tokens offered, positions {stale} never reach the host buffer.")
    assert stale
