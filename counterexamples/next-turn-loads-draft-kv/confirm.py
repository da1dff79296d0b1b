"""The decode node counts drafts as part of a turn, and the prefill node loads them as the next."""

from harness import SAMPLED, Engine

NIXL = {
    "kv_connector": "NixlConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"bidirectional_kv_xfer": True},
}
MODEL = {"method": "mtp", "drafts": 3, "transfer": NIXL}

prefill, decode = Engine(**MODEL), Engine(**MODEL, async_scheduling=True)
prefill.add("a", 100, do_remote_decode=True)
request = decode.add("a", 100, max_tokens=50, **prefill.step()[1]["a"].kv_transfer_params)
request.sampling_params.update_from_generation_config({}, eos_token_id=SAMPLED)
decode.step(finished_recving={"a"})
last, queued = decode.launch(), decode.launch()
ticket = decode.retire(last)["a"].kv_transfer_params
said = list(request.all_token_ids)

turn = prefill.add("b", [*said, *range(500, 520)], **ticket)
prefill.launch()
print(f"The turn has {len(said)} tokens, and the next one loads {turn.num_computed_tokens}.")
assert len(queued.scheduled_spec_decode_tokens["a"]) == 3
assert turn.num_computed_tokens == len(said) + 3
