"""A cut to a Mamba checkpoint ends inside the last turn, whose later state is loaded there."""

from conversations import NIXL, last_turn
from harness import Engine

extra = NIXL["kv_connector_extra_config"] | {"mamba_checkpoint_backoff": True}
prefill = Engine(
    groups=("full", "mamba"),
    block_size=512,
    caching=True,
    transfer=NIXL | {"kv_connector_extra_config": extra},
)
turn = last_turn(1200) | {"remote_block_ids": [[1, 2, 3], [4]]}
request = prefill.add("b", 1300, do_remote_decode=True, **turn)
read = prefill.launch().kv_connector_metadata.reqs_to_recv["b"]
assert read.awaiting_kvs, "The turn is not read."
loaded = request.num_computed_tokens
print(f"The state after {read.remote.num_tokens} tokens is loaded as that after {loaded}.")
assert (loaded, [len(blocks) for blocks in read.local_block_ids]) == (1024, [2, 1])
