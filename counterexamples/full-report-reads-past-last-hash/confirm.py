"""A resent prompt that asks for a full report of its partial hit stops the engine."""

from harness import Engine


def crashes(mode):
    cache = {"prefix_match_unit": 16}
    engine = Engine(("full", "mamba"), 1024, caching=True, kv_events=True, cache=cache)
    engine.add("a", 100)
    for _ in range(4):
        engine.step()
    engine.add("b", 100).kv_cache_report_mode = mode
    try:
        engine.step()
    except IndexError:
        print(f"In the mode {mode!r}, schedule raises IndexError.")
        return True
    return False


assert not crashes("incremental")
assert crashes("full")
