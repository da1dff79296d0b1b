"""A load that needs no block is never reported, though the scheduler waits for it."""

from types import SimpleNamespace

from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake
from vllm.v1.request import RequestStatus

transfer = {"kv_connector": "MooncakeConnector", "kv_role": "kv_consumer"}
# With two MTP modules the load ends one token before the prompt does.
drafter = {"method": "mtp", "mtp_modules": 2, "drafts": 2}
decode = Engine(groups=("local",), window=128, transfer=transfer, **drafter)
peer = {"remote_engine_id": "prefill", "remote_bootstrap_addr": "never contacted"}
request = decode.add("a", 129, do_remote_prefill=True, transfer_id="t", **peer)
pull = decode.step()[0].kv_connector_metadata.reqs_to_recv["prefill"]["a"]

worker = SimpleNamespace(finished_recving_reqs=set(), _layerwise=False)
mooncake.MooncakeConnectorWorker._complete_pull_task(worker, pull)
print(f"{pull.num_external_tokens} tokens go into the blocks {pull.local_block_ids}.")
assert request.status == RequestStatus.WAITING_FOR_REMOTE_KVS and not worker.finished_recving_reqs
