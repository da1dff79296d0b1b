from harness import SAMPLED, Engine
from sessions import speak

for caching in (False, True):
    engine = Engine(("full", "mamba"), 1024, caching=caching, async_scheduling=True)
    speak(engine, "a", range(100, 120), max_tokens=50, stop=SAMPLED)
    prefill, extra = engine.launch(), engine.launch()
    assert extra.num_scheduled_tokens, "No step is queued behind the sampled token."
    state_blocks = prefill.scheduled_new_reqs[0].block_ids[1][:]
    assert engine.retire(prefill)["a"].finished  # The first token is the stop token.
    reached = extra.scheduled_cached_reqs.num_computed_tokens[0] + extra.num_scheduled_tokens["a"]
    engine.retire(extra)

    speak(engine, "a", range(200, 210))
    step = engine.launch()
    (resumed,) = step.scheduled_new_reqs
    print(
        f"Prefix caching {caching}: the state in block {state_blocks} has taken in {reached}"
        f" tokens. The next turn starts after {resumed.num_computed_tokens}, from block"
        f" {resumed.block_ids[1]}."
    )
    assert (reached, resumed.num_computed_tokens) == (21, 20)
    assert resumed.block_ids[1] == state_blocks and len(state_blocks) == 1
    assert not step.kv_cache_block_copies
