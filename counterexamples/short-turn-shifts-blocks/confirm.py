"""The prefill cut leaves a prompt shorter than the last turn, and its blocks pair from the end."""

from types import SimpleNamespace

from conversations import NIXL, last_turn
from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.base_worker import NixlBaseConnectorWorker

prefill = Engine(method="mtp", mtp_modules=4, drafts=4, transfer=NIXL)
prefill.add("b", 99, do_remote_decode=True, **last_turn(97))
read = prefill.launch().kv_connector_metadata.reqs_to_recv["b"]
assert read.awaiting_kvs, "The turn is not read."
_, (sources,) = NixlBaseConnectorWorker._apply_prefix_caching(
    SimpleNamespace(_has_mamba=False), read.local_block_ids, read.remote.block_ids, 1, 1
)
print(f"Of the turn's blocks {read.remote.block_ids[0]}, the prompt starts with {sources}.")
assert sources == [2, 3, 4, 5, 6, 7]
