from harness import Engine
from sessions import speak

# The pool holds 4096 tokens, and neither session grows past 2200.
engine = Engine(num_blocks=257, max_model_len=4096)
sessions = [speak(engine, name, range(100, 2100)) for name in "ab"]
engine.step()
for name in "ab":
    speak(engine, name, range(200))
other = engine.add("short", 10)
scheduled = sum(engine.step()[0].total_num_scheduled_tokens for _ in range(100))
states = [request.status.name for request in (*sessions, other)]
print(f"100 steps schedule {scheduled} tokens. Two sessions and a short request are {states}.")
assert scheduled == 0
assert states == ["WAITING"] * 3
