from harness import Engine

for kind, block_size in (("mamba", 1024), ("sliding", 16)):
    engine = Engine(("full", kind), block_size, caching=True, kv_events=True)
    engine.add("a", 3500)
    engine.launch()
    events = [e for e in engine.scheduler.kv_cache_manager.take_events() if e.group_idx == 1]
    hashes, tokens = len(events[0].block_hashes), len(events[0].token_ids)
    print(f"{kind}: {hashes} hashes for {tokens} tokens, in blocks of {block_size}.")
    assert 0 < hashes * block_size < tokens
