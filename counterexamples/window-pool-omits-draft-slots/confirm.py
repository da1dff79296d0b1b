"""A lone prompt on a sliding window preempts itself for ever, in a pool that vLLM accepts."""

from harness import Engine

BLOCK, WINDOW, BUDGET, CONTEXT = 16, 128, 1009, 15152
# The null block, the blocks of one context, and those of a window and a chunk, plus one.
SMALLEST = 1 + CONTEXT // BLOCK + (WINDOW - 1 + BUDGET) // BLOCK + 1


def finishes(spare=0, drafts=3):
    engine = Engine(
        ("full", "sliding"),
        BLOCK,
        WINDOW,
        num_blocks=SMALLEST + spare,
        max_model_len=CONTEXT,
        method="eagle" if drafts else None,
        drafts=drafts,
        max_num_batched_tokens=BUDGET,
    )
    request = engine.add("a", 15 * BUDGET)
    for _ in range(100):
        engine.step()
    print(f"{spare=}, {drafts=}: {request.status.name}, {request.num_preemptions=}.")
    return request.is_finished()


assert finishes(drafts=0)
assert finishes(spare=1)
assert not finishes(), "The request finishes."
