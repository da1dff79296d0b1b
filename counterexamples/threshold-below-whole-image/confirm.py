"""Requests whose image is longer than the long-prefill threshold stall each other."""

from harness import Engine


def computed(threshold, num_requests):
    engine = Engine(
        max_image=1120,
        disable_chunked_mm_input=True,
        long_prefill_token_threshold=threshold,
    )
    requests = [engine.add(str(i), 1200, images=[(20, 1120)]) for i in range(num_requests)]
    for _ in range(100):
        engine.step()
    counts = [request.num_computed_tokens for request in requests]
    print(f"Threshold {threshold}: after 100 steps, {counts} of 1200 tokens are computed.")
    return counts


assert computed(1120, num_requests=2) == [1200, 1200]
assert computed(1024, num_requests=1) == [1200]
assert computed(1024, num_requests=2) == [20, 20]
