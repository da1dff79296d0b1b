from harness import Engine

engine = Engine(caching=True, method="ngram", drafts=3, max_num_batched_tokens=3, max_num_seqs=1)
first = engine.add("a", 17)
while not first.is_finished():
    engine.step()

second = engine.add("b", 17)  # Hits 16 tokens, so it would be padded to 4 rows.
tokens = sum(engine.step()[0].total_num_scheduled_tokens for _ in range(100))
print(f"100 steps schedule {tokens} tokens, and the only request is {second.status.name}.")
assert tokens == 0
