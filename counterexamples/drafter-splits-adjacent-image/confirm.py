"""With a drafter, the step back from one image lands inside the image before it."""

from harness import Engine


def first_chunk(**drafter):
    engine = Engine(
        max_image=600, disable_chunked_mm_input=True, max_num_batched_tokens=1024, **drafter
    )
    engine.add("a", 1300, images=[(20, 600), (620, 600)])
    end = engine.launch().num_scheduled_tokens["a"]
    print(f"With {drafter or 'no drafter'} the chunk has {end} tokens. The image ends at 620.")
    return end


assert first_chunk() == 620
assert first_chunk(method="eagle", drafts=1) == 619
