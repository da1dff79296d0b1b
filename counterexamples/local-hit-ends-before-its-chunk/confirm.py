"""A hit ends just before a local chunk does, and has null blocks for all of that chunk."""

from harness import Engine

BLOCK, CHUNK = 48, 8192


def hit(block):
    engine = Engine(
        ("full", "local"), block, CHUNK, 36000 // block, max_model_len=17000, caching=True
    )

    def serve(name, prompt):
        request = engine.add(name, prompt, max_tokens=2)
        while not request.is_finished():
            engine.step()

    # Its first local chunk and the block after it are freed early, and so are evicted first.
    first = list(range(100, 100 + 2 * CHUNK + 100))
    serve("first", first)
    serve("other", [1] * 10000)
    engine.add("sibling", first[: CHUNK + 100] + [2] * 100)
    engine.scheduler.max_num_scheduled_tokens = 16
    (admitted,) = engine.launch().scheduled_new_reqs
    start = admitted.num_computed_tokens
    window = admitted.block_ids[1][start // CHUNK * CHUNK // block : start // block]
    print(f"Blocks of {block}: a hit of {start}, with {window.count(0)} null blocks in its chunk.")
    return start, window.count(0)


assert hit(64)[1] == 0
assert hit(BLOCK) == (8160, 170), "The hit has no null block in its chunk."
