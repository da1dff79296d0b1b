"""After a failed load, a sliding-window request resumes where its window has no blocks."""

from harness import Engine

WINDOW = 128
MOONCAKE = {
    "kv_connector": "MooncakeConnector",
    "kv_role": "kv_consumer",
    "kv_load_failure_policy": "recompute",
}
REMOTE = {"remote_engine_id": "p", "remote_bootstrap_addr": "unused", "transfer_id": "t"}


def positions_in_null_block(prompt):
    decode = Engine(groups=("sliding",), window=WINDOW, transfer=MOONCAKE)
    decode.add("a", prompt, do_remote_prefill=True, **REMOTE)
    output, _ = decode.step()
    # With one cache group, Mooncake's worker reports every block of a failed pull.
    (pull,) = output.kv_connector_metadata.reqs_to_recv["p"].values()
    decode.step(finished_recving={"a"}, invalid_block_ids=set(pull.local_block_ids[0]))
    (work,) = decode.launch().scheduled_new_reqs
    start, (table,) = work.num_computed_tokens, work.block_ids
    lost = [p for p in range(max(start - WINDOW + 1, 0), start) if table[p // 16] == 0]
    print(f"{prompt} tokens: resumes at {start}; {len(lost)} of its window in the null block")
    return lost


assert not positions_in_null_block(100)
assert len(positions_in_null_block(1000)) == WINDOW - 1
