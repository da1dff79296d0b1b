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
assert hit_after("recompute", "after the step")
assert hit_after("fail", "during the step")
