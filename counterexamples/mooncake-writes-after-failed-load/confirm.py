"""A decode node whose connection breaks gives away the blocks that its peer is to fill."""

from contextlib import suppress
from queue import Queue
from unittest.mock import AsyncMock, MagicMock, Mock, patch

from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake


class Worker(mooncake.MooncakeConnectorWorker):
    def __init__(self):
        self.finished_recving_reqs, self._invalid_block_ids = set(), Queue()
        self._kv_layout_id, self._is_hma_required, self._remote_agents = 0, False, {}
        self.async_zmq_ctx, self.xfer_stats = None, Mock()
        self._encoder = Mock(encode=lambda message: message)

    def _build_pull_metadata(self, pulls, include_layout):
        return pulls["a"].local_block_ids

    def _build_xfer_metadata(self, *_, **__):
        return Mock()


transfer = {"kv_connector": "MooncakeConnector", "kv_role": "kv_consumer"}
decode = Engine(transfer=transfer, num_blocks=3, max_model_len=32)
peer = {"remote_engine_id": "prefill", "remote_bootstrap_addr": "never contacted"}
decode.add("a", 20, do_remote_prefill=True, transfer_id="t", **peer)
step, _ = decode.step()

worker, socket = Worker(), MagicMock(send=AsyncMock())
socket.__enter__.return_value = socket
broken = {
    "make_zmq_socket": lambda *_, **__: socket,
    "_recv_unless_lost": AsyncMock(return_value=None),
}
with patch.multiple(mooncake, **broken), suppress(StopIteration):
    pulls = step.kv_connector_metadata.reqs_to_recv["prefill"]
    worker.receive_kv_from_single_worker("never contacted", pulls).send(None)
assert socket.send.call_count == 1, "A further message takes the request back."
(asked,) = socket.send.call_args.args[0]

invalid = worker.get_block_ids_with_load_errors()
decode.step(finished_recving=worker.finished_recving_reqs, invalid_block_ids=invalid)
decode.add("b", 20)
(given,) = decode.launch().scheduled_new_reqs[0].block_ids
print(f"The prefill node is to write into {asked}, and 'b' computes in {given}.")
assert set(asked) == set(given)
