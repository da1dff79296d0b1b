from harness import SAMPLED, Engine
from sessions import speak


def two_turns(first_len):
    """Returns the second turn's step, and the hit of a plain request with the same tokens."""
    engine = Engine(caching=True, method="eagle", drafts=3)
    session = speak(engine, "a", range(100, 100 + first_len))
    engine.step()
    assert session.all_token_ids[first_len] == SAMPLED  # The drafter's input at the last position.
    speak(engine, "a", range(200, 300 - first_len))
    (resumed,) = engine.step()[0].scheduled_new_reqs
    engine.add("b", session.prompt_token_ids)
    (plain,) = engine.launch().scheduled_new_reqs
    print(
        f"Token {first_len} was {SAMPLED} and is now {session.all_token_ids[first_len]}. The turn"
        f" starts at {resumed.num_computed_tokens}, and a request with the same 100 tokens hits"
        f" {plain.num_computed_tokens}."
    )
    return resumed.num_computed_tokens, plain.num_computed_tokens


# Position 19 is not run again, and its block is shared under the hash of the new tokens.
assert two_turns(20) == (20, 96)
# At the end of a block the hash keeps the dropped token, and no later block can be found.
assert two_turns(32) == (32, 16)
