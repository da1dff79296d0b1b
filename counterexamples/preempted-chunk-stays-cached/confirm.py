"""A preempted request resumes from cached blocks that no step has written."""

from harness import Engine


def unwritten_hit(policy, async_scheduling):
    options = {"policy": policy, "async_scheduling": async_scheduling}
    engine = Engine(
        num_blocks=2048,
        max_model_len=32000,
        caching=True,
        long_prefill_token_threshold=2048,
        **options,
    )
    low = engine.add("low", [1] * 30000, priority=1)
    queue = [engine.launch()]
    written = queue[0].num_scheduled_tokens["low"]
    engine.add("urgent", [2] * 12288)

    # Both advance by 2048 tokens a step. The last chunk of "urgent" is one block short.
    hit = 0
    for _ in range(30):
        if len(queue) > async_scheduling:
            engine.retire(queue.pop(0))
        queue.append(step := engine.launch())
        if resumed := [work for work in step.scheduled_new_reqs if work.req_id == "low"]:
            hit = resumed[0].num_computed_tokens
            break
        written += step.num_scheduled_tokens.get("low", 0)
    print(f"{options}: {low.num_preemptions} preemptions, {written} tokens run, a hit of {hit}.")
    return max(hit - written, 0)


assert unwritten_hit("fcfs", async_scheduling=True) == 0
assert unwritten_hit("priority", async_scheduling=False) == 2032
assert unwritten_hit("priority", async_scheduling=True) == 2032
