"""An image longer than `max_num_scheduled_tokens` passes the startup check, and never runs."""

from harness import Engine


def computed(limit):
    engine = Engine(max_image=2048, disable_chunked_mm_input=True, max_num_scheduled_tokens=limit)
    request = engine.add("a", 2100, images=[(20, 2048)])
    for _ in range(100):
        engine.step()
    print(f"At most {limit} tokens a step: {request.num_computed_tokens} of 2100 tokens.")
    return request.num_computed_tokens


assert computed(2048) == 2100
assert computed(2047) == 20
