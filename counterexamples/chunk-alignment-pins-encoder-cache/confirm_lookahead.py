"""A prefill stops inside one image, which then keeps the next out of the encoder cache."""

from harness import Engine


def run(text_after):
    engine = Engine(
        method="mtp", drafts=3, mtp_modules=3, max_image=2048, max_num_batched_tokens=2048
    )
    request = engine.add("a", 2050 + text_after, images=[(0, 2048), (2048, 2)])
    for _ in range(100):
        engine.step()
    print(f"{request.num_computed_tokens} of {request.num_prompt_tokens} tokens after 100 steps.")
    return request.status.name, request.num_computed_tokens


assert run(text_after=1) == ("FINISHED_LENGTH_CAPPED", 2051)
assert run(text_after=0) == ("RUNNING", 2047), "The request ends."
