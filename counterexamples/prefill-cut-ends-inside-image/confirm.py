"""A prefill node waits for the end of an image that it has cut off the prompt."""

from harness import Engine

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}


def finishes(text_after, **model):
    engine = Engine(transfer=NIXL, max_image=256, disable_chunked_mm_input=True, **model)
    request = engine.add("a", 276 + text_after, images=[(20, 256)], do_remote_decode=True)
    for _ in range(100):
        engine.step()
    print(
        f"{model}, {text_after} tokens after the image: {request.num_computed_tokens} of"
        f" {request.num_prompt_tokens} tokens, {request.status.name}."
    )
    return request.is_finished()


assert finishes(1, groups=("full", "mamba"))
assert not finishes(0, groups=("full", "mamba"))
assert finishes(2, method="mtp", drafts=3, mtp_modules=3)
assert not finishes(1, method="mtp", drafts=3, mtp_modules=3)
