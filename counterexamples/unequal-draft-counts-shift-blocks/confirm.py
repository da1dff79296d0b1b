"""With one draft on the prefill node and three on the decode node, NIXL pairs the wrong blocks."""

from types import SimpleNamespace

from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import base_worker, metadata

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
PROMPT = 16 * 8 + 1

prefill, decode = (Engine(method="mtp", mtp_modules=3, drafts=k, transfer=NIXL) for k in (1, 3))
hashes = {metadata.compute_nixl_compatibility_hash(n.config, "any") for n in (prefill, decode)}
print("The handshake hashes are equal:", len(hashes) == 1)

prefill.add("a", PROMPT, do_remote_decode=True)
ticket = prefill.step()[1]["a"].kv_transfer_params
decode.add("a", PROMPT, **ticket)
pull = decode.launch().kv_connector_metadata.reqs_to_recv["a"]
assert pull.local_block_ids, "The decode node declines the load."

# The worker's pairing is a pure function of the two lists, so no worker is built.
pair = base_worker.NixlBaseConnectorWorker._apply_prefix_caching
(targets,), (sources,) = pair(
    SimpleNamespace(_has_mamba=False), pull.local_block_ids, pull.remote.block_ids, 1, 1
)
(offered,) = ticket["remote_block_ids"]
print(f"The prefill node offers {offered}; the worker reads {sources} into {targets}.")
assert len(hashes) == 1 and sources == offered[1:]
