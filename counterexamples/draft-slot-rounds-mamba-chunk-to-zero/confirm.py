from harness import Engine


def finishes(budget):
    drafter = {"method": "draft_model", "drafts": 3}
    engine = Engine(("full", "mamba"), 2048, caching=True, max_num_batched_tokens=budget, **drafter)
    request = engine.add("a", 3000)
    for _ in range(100):
        engine.step()
    print(f"Budget {budget}: {request.num_computed_tokens} tokens, {request.status.name}.")
    return request.is_finished()


assert [finishes(budget) for budget in (2047, 2048, 2049)] == [True, False, True]
