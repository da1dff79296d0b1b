"""A decode node asks a prefill node of two ranks when one has registered, and takes it for all."""

from dataclasses import asdict
from inspect import signature
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock, Mock, patch

import harness  # noqa: F401
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_utils

URL = "never contacted"


def run(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("It waits.")


server = mooncake_utils.MooncakeBootstrapServer(URL, 0)  # It is not started.
first = {"engine_id": "prefill", "dp_rank": 0, "tp_rank": 0, "pp_rank": 0, "addr": "rank 0"}
# 0.36.0 has no way to say how many will register.
count = {"num_workers": 2} if "num_workers" in signature(server.register_worker).parameters else {}
run(server.register_worker(mooncake_utils.RegisterWorkerPayload(**first), **count))
reply = {rank: asdict(entry) for rank, entry in run(server.query()).items()}

client = MagicMock()
client.__aenter__.return_value.get = AsyncMock(return_value=Mock(json=lambda: reply))
worker = SimpleNamespace(_remote_agents={}, _tp_size={}, _pending_bootstrap_queries={URL: Mock()})
with patch.object(mooncake.httpx, "AsyncClient", return_value=client):
    run(mooncake.MooncakeConnectorWorker._connect_to_prefiller_bootstrap(worker, URL))

# Rank 0 knows that it is one of two, so it agrees to fill half of each page.
ours, theirs = ([mooncake.TransferRegion("layer", 0, 0, size, size)] for size in (64, 128))
assert mooncake._validate_asymmetric_region_lengths(ours, theirs, 2, 1, False, 2) is None
*_, length = mooncake._compute_sender_transfer_plan(0, 2, 0, 1, 64, 128, False, 2)
print(f"The decode node notes the ranks {worker._tp_size}, and gets {length} bytes of 128.")
assert (worker._tp_size, length) == ({"prefill": 1}, 64)
