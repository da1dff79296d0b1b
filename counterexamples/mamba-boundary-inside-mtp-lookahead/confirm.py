from harness import Engine

MODEL = {"groups": ("full", "mamba"), "block_size": 1024, "caching": True}
DRAFTER = {"method": "mtp", "drafts": 3, "mtp_modules": 3}


def computed(length, rival=0, **options):
    engine = Engine(**MODEL, **DRAFTER, max_model_len=16384, **options)
    if rival:
        engine.add("rival", [1] * rival)
    request = engine.add("a", length)
    for _ in range(100):
        engine.step()
    print(
        f"{request.num_computed_tokens} of {length} tokens, {request.status.name}:", rival, options
    )
    return request.num_computed_tokens


assert computed(2049) == 2049
assert computed(2049, cache={"prefix_match_unit": 16}) == 2046
# Default settings, and a rival whose first chunk leaves 1024 of the budget of 8192.
assert computed(1025, rival=7200) == 1022
