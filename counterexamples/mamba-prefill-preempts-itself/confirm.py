"""A lone prompt that fits the pool preempts itself before its last chunk, for ever."""

from harness import Engine

BLOCK, CONTEXT = 1024, 4096
# The null block, the attention blocks of one context, and two states.
SMALLEST = 1 + CONTEXT // BLOCK + 2


def finishes(spare=0, steps_in_flight=2):
    engine = Engine(
        ("full", "mamba"),
        BLOCK,
        num_blocks=SMALLEST + spare,
        max_model_len=CONTEXT,
        caching=True,
        max_num_batched_tokens=BLOCK,
        async_scheduling=steps_in_flight > 1,
    )
    request = engine.add("a", 4000)
    request.prefix_cache_hit_limit = 0  # As prompt logprobs do.
    queue = []
    for _ in range(100):
        queue.append(engine.launch())
        if len(queue) == steps_in_flight:
            engine.retire(queue.pop(0))
    print(f"{spare=}, {steps_in_flight=}: {request.status.name}, {request.num_preemptions=}.")
    return request.is_finished()


assert finishes(steps_in_flight=1)
assert finishes(spare=1)
assert not finishes(), "The request finishes."
