"""An image as long as the token budget passes the startup check, and never runs with a drafter."""

from harness import Engine


def computed(budget, method=None):
    engine = Engine(
        method=method,
        drafts=3 if method else 0,
        max_image=2048,
        disable_chunked_mm_input=True,
        max_num_batched_tokens=budget,
    )
    request = engine.add("a", 2100, images=[(20, 2048)])
    for _ in range(100):
        engine.step()
    print(f"Budget {budget}, drafter {method}: {request.num_computed_tokens} of 2100 tokens.")
    return request.num_computed_tokens


assert computed(2048) == 2100
assert computed(2048, "eagle") == 19
assert computed(2049, "eagle") == 2100
