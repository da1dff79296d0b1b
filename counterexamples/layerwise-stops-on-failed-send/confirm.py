"""One failed write raises in the model thread of a layerwise prefill node."""

from concurrent.futures import Future
from types import SimpleNamespace

import harness  # noqa: F401
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake

send = Future()
send.set_exception(RuntimeError("The decode node has gone."))
worker = SimpleNamespace(_pending_sends=[((), send)])
try:
    mooncake.MooncakeConnectorWorker._finish_pending_send(worker)
except RuntimeError as error:
    print(f"The worker raises {error!r}.")
    assert "DMA drain" in str(error)
else:
    raise AssertionError("It did not raise.")
