"""Recovery from a failed synchronous load ignores what async scheduling has in flight."""

from harness import Engine

TRANSFER = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
PROMPT = 1000


def admit(max_tokens):
    engine = Engine(
        transfer=TRANSFER | {"kv_load_failure_policy": "recompute"}, async_scheduling=True
    )
    # Answer as LMCacheConnectorV1 does: the load happens within the step.
    engine.scheduler.connector.get_num_new_matched_tokens = lambda request, local: (992, False)
    engine.add("a", PROMPT, max_tokens)
    step = engine.launch()
    return engine, step, {step.scheduled_new_reqs[0].block_ids[0][0]}


engine, loading, failed = admit(max_tokens=1)
engine.retire(loading, invalid_block_ids=failed)
retry = engine.launch().num_scheduled_tokens["a"]
print(f"The retry runs {retry} tokens of a request that has {PROMPT}.")
assert retry > PROMPT

engine, loading, failed = admit(max_tokens=100)
queued = engine.launch()
engine.retire(loading, invalid_block_ids=failed)
engine.launch()
emitted = engine.retire(queued)["a"].new_token_ids
print(f"The step queued before the failure was known emits {emitted}, sampled from failed KV.")
assert emitted
