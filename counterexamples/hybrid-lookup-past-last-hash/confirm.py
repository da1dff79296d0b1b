import traceback

from harness import Engine

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_consumer"}
DRAFTER = {"method": "mtp", "drafts": 3, "mtp_modules": 3}


def crashes(length, transfer):
    engine = Engine(("full", "mamba"), 1024, caching=True, transfer=transfer, **DRAFTER)
    engine.add("a", length)
    try:
        engine.step()
    except IndexError as error:
        place = traceback.extract_tb(error.__traceback__)[-1].name
        print(f"A prompt of {length} tokens raises IndexError in {place}.")
        return True
    return False


assert [n for n in range(2047, 2053) if crashes(n, NIXL)] == [2049, 2050]
assert not crashes(2049, None)
