"""A prompt that asks for a full report stops the engine, if its hit ends past its last hash."""

from harness import Engine


def partial_hit():
    cache = {"prefix_match_unit": 16}
    engine = Engine(("full", "mamba"), 1024, caching=True, kv_events=True, cache=cache)
    engine.add("a", 100)
    for _ in range(4):
        engine.step()
    return engine, 100


def null_blocks():
    """The prompt ends one token into its second attention chunk, and the cache is empty."""
    drafter = {"method": "mtp", "drafts": 2, "mtp_modules": 2}
    return Engine(("local",), window=128, caching=True, kv_events=True, **drafter), 129


def crashes(route, mode):
    engine, length = route()
    engine.add("b", length).kv_cache_report_mode = mode
    try:
        engine.step()
    except IndexError:
        print(f"{route.__name__}: in the mode {mode!r}, schedule raises IndexError.")
        return True
    return False


ROUTES = partial_hit, null_blocks
assert not any(crashes(route, "incremental") for route in ROUTES)
crashed = [route for route in ROUTES if crashes(route, "full")]
assert tuple(crashed) == ROUTES
