"""The decode node runs a prompt's last token on a state that already includes it."""

from harness import Engine

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
MODEL = {"groups": ("full", "mamba"), "method": "mtp", "mtp_modules": 3, "drafts": 3}


def repeats(prompt):
    prefill, decode = Engine(transfer=NIXL, **MODEL), Engine(transfer=NIXL, **MODEL)
    prefill.add("a", prompt, do_remote_decode=True)
    step, outputs = prefill.step()
    in_state = step.num_scheduled_tokens["a"]

    decode.add("a", prompt, **outputs["a"].kv_transfer_params)
    step, _ = decode.step()
    loaded = step.kv_connector_metadata.reqs_to_recv["a"].local_block_ids
    assert loaded and all(loaded), "The decode node declines the load."
    decode.step(finished_recving={"a"})
    resumed = decode.launch().scheduled_new_reqs[0].num_computed_tokens
    print(f"Prompt of {prompt}: the state holds {in_state} tokens, and is resumed at {resumed}.")
    return in_state > resumed


assert repeats(2)
assert not repeats(3)
