"""Multi-module MTP leaves K tokens to the last chunk, and takes them from an image."""

from harness import Engine


def first_chunk(**drafter):
    engine = Engine(
        max_image=600, disable_chunked_mm_input=True, max_num_batched_tokens=1024, **drafter
    )
    engine.add("a", 1025, images=[(424, 600)])
    end = engine.launch().num_scheduled_tokens["a"]
    print(f"With {drafter or 'no drafter'} the chunk has {end} tokens. The image ends at 1024.")
    return end


assert first_chunk() == 1024
assert first_chunk(method="mtp", drafts=3, mtp_modules=3) == 1022
