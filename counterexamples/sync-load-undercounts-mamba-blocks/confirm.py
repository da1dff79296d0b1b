"""DecodeBenchConnector, which vLLM ships, loads all but a prompt's last token synchronously."""

from harness import Engine

BENCH = {"kv_connector": "DecodeBenchConnector", "kv_role": "kv_both"}

engine = Engine(("full", "mamba"), 1024, num_blocks=200, caching=True, transfer=BENCH)
# Each request takes 3 attention blocks and 2 state blocks, and is counted as 3 and 1.
for i in range(50):
    engine.add(str(i), [i] * 2049, max_tokens=100)

message = ""
try:
    engine.step()
except ValueError as error:
    message = str(error)
print(f"With {len(engine.scheduler.running)} requests admitted, schedule() raises: {message}")
assert "free blocks" in message
