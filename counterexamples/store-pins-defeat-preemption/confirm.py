"""Two requests preempt each other for ever, because store jobs pin what preemption should free."""

from unittest import mock

from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake_store import data, scheduler
from vllm.v1.outputs import DraftTokenIds

STORE = {"kv_connector": "MooncakeStoreConnector", "kv_role": "kv_both"}


def finishes(delay):
    """The worker reports each store job `delay` steps after the step that issues it."""
    with mock.patch.object(scheduler, "LookupKeyClient") as client:
        client.return_value.lookup.return_value = data.MooncakeLookupResult(0)
        engine = Engine(
            block_size=7,
            num_blocks=5,
            max_model_len=15,
            caching=True,
            method="draft_model",
            drafts=1,
            transfer=STORE,
            max_num_batched_tokens=8,
            max_num_seqs=2,
            long_prefill_token_threshold=5,
        )
    requests = [engine.add("a", [1] * 5, max_tokens=10), engine.add("b", [2] * 7, max_tokens=4)]
    reports = [{}] * delay
    for _ in range(200):
        step = engine.launch()
        saves = [meta for meta in step.kv_connector_metadata.requests if meta.can_save]
        reports.append({meta.store_job_id: 1 for meta in saves})
        done = data.MooncakeStoreWorkerMetadata(reports.pop(0))
        sampled = list(engine.retire(step, accepting={"a"}, kv_connector_worker_meta=done))
        engine.scheduler.update_draft_token_ids(DraftTokenIds(sampled, [[7] for _ in sampled]))
    print(
        f"Delay {delay}:",
        [(r.status.name, r.num_output_tokens, r.num_preemptions) for r in requests],
    )
    return all(request.is_finished() for request in requests)


assert finishes(delay=0)
assert not finishes(delay=3)
