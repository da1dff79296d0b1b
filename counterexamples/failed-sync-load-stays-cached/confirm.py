"""Blocks of a failed synchronous load stay in the prefix cache if their request is aborted."""

from harness import Engine
from vllm.v1.request import RequestStatus

TRANSFER = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}


def hit_after(policy, abort):
    engine = Engine(caching=True, transfer=TRANSFER | {"kv_load_failure_policy": policy})
    scheduler = engine.scheduler
    # Answer as LMCacheConnectorV1 does, for the first request: the load happens within the step.
    answers = iter([(992, False), (0, False)])
    scheduler.connector.get_num_new_matched_tokens = lambda request, local: next(answers)

    engine.add("a", 1000)
    step = engine.launch()
    failed = step.scheduled_new_reqs[0].block_ids[0][0]
    if abort == "during the step":
        scheduler.finish_requests("a", RequestStatus.FINISHED_ABORTED)
    engine.retire(step, invalid_block_ids={failed})
    if abort == "after the step":
        scheduler.finish_requests("a", RequestStatus.FINISHED_ABORTED)

    engine.add("b", 1000)
    (work,) = engine.launch().scheduled_new_reqs
    print(
        f"Policy {policy}, abort {abort}: the next request hits {work.num_computed_tokens} tokens"
    )
    return work.num_computed_tokens > 0 and work.block_ids[0][0] == failed


assert not hit_after("fail", "never")
assert hit_after("fail", "during the step")
assert hit_after("recompute", "during the step")


def sharer_leaves_its_blocks():
    """Under the fail policy, with no abort: "b" computes its own blocks on top of the bad one."""
    engine = Engine(caching=True, transfer=TRANSFER)
    answers = iter([(16, False)])
    engine.scheduler.connector.get_num_new_matched_tokens = lambda *_: next(answers, (0, False))
    engine.add("a", 17)
    engine.add("b", 1000)
    step = engine.launch()
    failed, *built_on_it = step.scheduled_new_reqs[1].block_ids[0]
    assert len(engine.retire(step, invalid_block_ids={failed})) == 2

    engine.add("c", 17)  # It computes the first block again, which makes the rest reachable.
    engine.step()
    engine.add("d", 1000)
    (work,) = engine.launch().scheduled_new_reqs
    print(f"After a sharer has failed, a later request hits {work.num_computed_tokens} tokens")
    return work.num_computed_tokens == 992 and work.block_ids[0][1:62] == built_on_it[:61]


# Two routes that 0.35.0 has and 0.36.0 does not.
print("An abort before the recompute leaves them:", hit_after("recompute", "after the step"))
print("A sharer leaves its own blocks:", sharer_leaves_its_blocks())
