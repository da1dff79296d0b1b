"""An image longer than a step can schedule passes the startup check, and never runs."""

from harness import Engine


def computed(**options):
    engine = Engine(max_image=2048, disable_chunked_mm_input=True, **options)
    request = engine.add("a", 2100, images=[(20, 2048)])
    for _ in range(100):
        engine.step()
    print(f"{options}: {request.num_computed_tokens} of 2100 tokens.")
    return request.num_computed_tokens


DRAFTER = {"method": "draft_model", "drafts": 3}
assert computed(max_num_scheduled_tokens=2048) == 2100
assert computed(max_num_batched_tokens=2049, **DRAFTER) == 2100
assert computed(max_num_batched_tokens=2048, **DRAFTER) == 20
assert computed(max_num_scheduled_tokens=2047) == 20
