"""The decode node loads positions whose lookahead tokens the prefill worker never received."""

from harness import Engine

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
PROMPT = 1000

for label, model in {
    "three MTP modules": {"method": "mtp", "mtp_modules": 3, "drafts": 3},
    "EAGLE on a Mamba hybrid": {"method": "eagle", "drafts": 3, "groups": ("full", "mamba")},
}.items():
    prefill, decode = Engine(transfer=NIXL, **model), Engine(transfer=NIXL, **model)
    prefill.add("a", PROMPT, do_remote_decode=True)
    step, outputs = prefill.step()
    received = len(step.scheduled_new_reqs[0].prefill_token_ids)

    request = decode.add("a", PROMPT, **outputs["a"].kv_transfer_params)
    decode.step()
    decode.step(finished_recving={"a"})
    loaded = decode.launch().scheduled_new_reqs[0].num_computed_tokens

    ahead = prefill.config.num_prefill_lookahead_tokens
    stale = [p for p in range(loaded) if p + ahead >= received]
    print(
        f"{label}: the prefill worker has {received} of {PROMPT} tokens, and reads {ahead} ahead."
    )
    print(f"  The decode node resumes at {loaded}; draft KV at {stale} lacks its prompt tokens.")
    assert received < request.num_prompt_tokens and stale
