"""A lone session's next turn is refused for a Mamba state that the session no longer needs."""

from harness import Engine
from sessions import speak

BLOCK, CONTEXT = 1024, 4096
# The null block, the attention blocks of one context, and two states.
SMALLEST = 1 + CONTEXT // BLOCK + 2


def answers(spare=0, reserve=True):
    engine = Engine(
        ("full", "mamba"),
        BLOCK,
        num_blocks=SMALLEST + spare,
        max_model_len=CONTEXT,
        caching=True,
        scheduler_reserve_full_isl=reserve,
    )
    for turn in (range(100, 2600), range(3000, 4000)):
        session = speak(engine, "a", turn)
        answered = [bool(engine.step()[1]) for _ in range(20)]
    print(f"{spare=}, {reserve=}: {session.status.name}, {session.num_computed_tokens=}.")
    return any(answered)


assert answers(spare=1)
assert answers(reserve=False)
assert not answers(), "The second turn is answered."
