"""After a whole prompt is loaded, its last token is recomputed over the null block."""

from harness import Engine

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}


def positions_in_null_block(kind, window, prompt):
    model = {"groups": ("full", kind), "window": window, "max_model_len": 16384, "transfer": NIXL}
    prefill, decode = Engine(**model, num_blocks=4096), Engine(**model, num_blocks=4096)
    prefill.add("a", prompt, do_remote_decode=True)
    decode.add("a", prompt, **prefill.step()[1]["a"].kv_transfer_params)
    decode.step()
    decode.step(finished_recving={"a"})
    (work,) = decode.launch().scheduled_new_reqs
    last, table = work.num_computed_tokens, work.block_ids[1]
    first = last - window + 1 if kind == "sliding" else last - last % window
    lost = [p for p in range(first, last + 1) if table[p // 16] == 0]
    print(f"{kind} {window}: position {last} attends from {first}; {len(lost)} in the null block")
    return lost


assert not positions_in_null_block("sliding", 128, 1006)
assert positions_in_null_block("sliding", 128, 1007) == [879]
assert len(positions_in_null_block("local", 8192, 8192)) == 8192
