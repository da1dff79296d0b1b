import traceback

from harness import Engine

engine = Engine(caching=True, method="ngram", drafts=3, long_prefill_token_threshold=3)
engine.add("a", 33, max_tokens=50)
engine.step()
engine.add("b", 33)  # Hits 32 tokens, so it is padded to 4 rows.

failed_at = ""
try:
    engine.step()
except AssertionError as error:
    failed_at = traceback.extract_tb(error.__traceback__)[-1].line
print("schedule() fails at:", failed_at)
assert "num_spec_tokens" in failed_at
