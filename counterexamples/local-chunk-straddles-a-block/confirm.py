"""The startup check accepts a pool in which a local chunk that begins inside a block never fits."""

from harness import Engine


def finishes(num_blocks):
    sizes = {"block_size": 3, "window": 2, "max_model_len": 10, "max_num_batched_tokens": 1}
    engine = Engine(("local",), num_blocks=num_blocks, max_num_seqs=1, **sizes)
    request = engine.add("a", 9)
    for _ in range(200):
        engine.step()
    print(
        f"With {num_blocks} blocks: {request.status.name}, {request.num_preemptions} preemptions."
    )
    return request.is_finished()


assert finishes(3)
assert not finishes(2)
