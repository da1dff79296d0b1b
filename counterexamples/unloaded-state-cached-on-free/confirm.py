"""A request that is freed after a load that did not succeed caches the Mamba state of that load."""

from harness import Engine
from vllm.v1.request import RequestStatus

TRANSFER = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
HYBRID = ("full", "mamba")


def start_load(groups, policy, is_async):
    """Request "a" decodes past token 32, is preempted, and is then offered its first 32 tokens."""
    transfer = TRANSFER | {"kv_load_failure_policy": policy}
    engine = Engine(groups=groups, caching=True, transfer=transfer)
    scheduler = engine.scheduler
    request = engine.add("a", 20, max_tokens=100)
    while request.num_tokens < 36:
        engine.step()
    assert scheduler.reset_prefix_cache(reset_running_requests=True)
    answers = iter([(32, is_async)])
    scheduler.connector.get_num_new_matched_tokens = lambda *_: next(answers, (0, False))
    step = engine.launch()
    return engine, step, list(request.all_token_ids[:32]), state_at_32(engine, "a")


def state_at_32(engine, name):
    return engine.scheduler.kv_cache_manager.get_block_ids(name)[-1][1]


def resumes_from(engine, prefix, state):
    # The load's attention blocks were not cached. "b" computes them, and keeps no state at 32.
    engine.add("b", prefix + [1] * 40)
    while engine.scheduler.has_unfinished_requests():
        engine.step()
    engine.add("c", prefix + [2] * 4)
    (work,) = engine.launch().scheduled_new_reqs
    return work.num_computed_tokens == 32 and state_at_32(engine, "c") == state


def after_async_load(policy, abort):
    engine, step, prefix, state = start_load(HYBRID, policy, is_async=True)
    engine.retire(step)
    if abort:
        engine.scheduler.finish_requests("a", RequestStatus.FINISHED_ABORTED)
    engine.step(finished_recving={"a"}, failed_recving={"a"})
    return resumes_from(engine, prefix, state)


def after_sync_load(policy):
    engine, step, prefix, state = start_load(("mamba",), policy, is_async=False)
    engine.retire(step, invalid_block_ids={state})
    engine.add("c", prefix + [2] * 4)
    work = engine.launch().scheduled_new_reqs[-1]
    return work.num_computed_tokens == 32 and state_at_32(engine, "c") == state


routes = {
    "async load, fail": after_async_load("fail", abort=False),
    "async load, recompute, aborted": after_async_load("recompute", abort=True),
    "sync load, fail": after_sync_load("fail"),
    "sync load, recompute": after_sync_load("recompute"),
}
for route, is_hit in routes.items():
    print(f"{route}: a later request resumes from the state that failed to load: {is_hit}")
assert all(routes.values())
