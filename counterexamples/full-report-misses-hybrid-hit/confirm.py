"""With NIXL, a Mamba hybrid does not announce a hit that the request asks to have announced."""

from harness import Engine


def announced(transfer):
    engine = Engine(("full", "mamba"), 16, caching=True, kv_events=True, transfer=transfer)
    engine.add("a", 40)
    for _ in range(4):
        engine.step()
    engine.add("b", 40).kv_cache_report_mode = "full"
    [admitted] = engine.launch().scheduled_new_reqs
    events = engine.scheduler.kv_cache_manager.take_events()
    print(f"A hit of {admitted.num_computed_tokens} tokens makes {len(events)} events.")
    assert admitted.num_computed_tokens == 32
    return events


assert announced(None)
assert not announced({"kv_connector": "NixlConnector", "kv_role": "kv_consumer"})
