"""A prompt that fits an empty pool is never admitted once it has a hit inside a block."""

from harness import Engine

BLOCK, CONTEXT, UNIT = 1024, 4096, 16
# The null block, the attention blocks of one context, and two states.
SMALLEST = 1 + CONTEXT // BLOCK + 2


def start(spare, unit=UNIT):
    return Engine(
        ("full", "mamba"),
        BLOCK,
        num_blocks=SMALLEST + spare,
        max_model_len=CONTEXT,
        caching=True,
        cache={"prefix_match_unit": unit},
    )


def run(engine):
    for _ in range(20):
        engine.step()


def follow_up(spare, unit=UNIT):
    """A prompt is served. Then come one that extends it, and a short one that is unrelated."""
    engine = start(spare, unit)
    first = engine.add("first", 2500)
    run(engine)
    assert first.is_finished()
    requests = [engine.add("longer", 4000), engine.add("short", [1, 2, 3])]
    run(engine)
    free = engine.scheduler.kv_cache_manager.block_pool.get_num_free_blocks()
    statuses = [request.status.name for request in requests]
    print(f"{spare=}, {unit=}: {statuses}, with {free} of {SMALLEST + spare - 1} blocks free.")
    return engine, requests


def finished(requests):
    return sum(request.is_finished() for request in requests)


try:
    start(-1)
except ValueError:
    print("vLLM refuses a pool of one block fewer.")
else:
    raise AssertionError("That is not the smallest pool.")

assert finished(follow_up(spare=0, unit=None)[1]) == 2
assert finished(follow_up(spare=2)[1]) == 2
assert finished(follow_up(spare=1)[1]) == 0
engine, stuck = follow_up(spare=0)
assert finished(stuck) == 0

assert engine.scheduler.reset_prefix_cache()
run(engine)
print(f"Without the hit, {finished(stuck)} of 2 finish in the same pool.")
assert finished(stuck) == 2
