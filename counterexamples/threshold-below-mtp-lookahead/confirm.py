from harness import Engine

engine = Engine(method="mtp", drafts=3, mtp_modules=3, long_prefill_token_threshold=2)
requests = [engine.add("a", 20), engine.add("b", 20)]
for _ in range(100):
    step, _ = engine.step()
computed = [request.num_computed_tokens for request in requests]
print(f"After 100 steps the two 20-token prompts have {computed} tokens computed.")
assert computed == [17, 17]
assert step.total_num_scheduled_tokens == 0
