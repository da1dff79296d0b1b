"""An aligned chunk can't end between two images that don't fit the encoder cache together."""

from harness import Engine

IMAGE, LARGEST = 9000, 16384


def run(alignment, offset=10):
    engine = Engine(("full", "mamba"), max_model_len=20000, num_blocks=2048, max_image=LARGEST)
    # What a GDN layer asks for under VLLM_BATCH_INVARIANT=1.
    engine.scheduler.prefill_chunk_alignment = alignment
    second = offset + IMAGE + 2
    request = engine.add("a", second + IMAGE + 20, images=[(offset, IMAGE), (second, IMAGE)])
    for _ in range(100):
        engine.step()
    print(f"{alignment=}, {offset=}: {request.status.name} at {request.num_computed_tokens}.")
    return request.status.name


assert run(alignment=1) == "FINISHED_LENGTH_CAPPED"
assert run(alignment=64, offset=-IMAGE % 64) == "FINISHED_LENGTH_CAPPED"
assert run(alignment=64) == "RUNNING", "The request ends."
