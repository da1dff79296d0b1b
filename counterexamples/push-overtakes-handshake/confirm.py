"""A decode rank hears that a push has landed before its own handshake has ended, and raises."""

from collections import defaultdict
from queue import Queue
from threading import Event, Lock
from types import SimpleNamespace

import harness  # noqa: F401
from vllm.distributed.kv_transfer.kv_connector.utils import TransferTopology
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.push_worker import NixlPushConnectorWorker


class Worker(NixlPushConnectorWorker):
    """Rank 0 of 2, after `start_load_kv` and with no remote engine yet."""

    def __init__(self):
        self.transfer_topo = TransferTopology(0, 2, 16, "decode", False, False, 2, [])
        load = SimpleNamespace(remote=SimpleNamespace(engine_id="prefill"), pp_size=1)
        self._recving_metadata = {"a": load}
        self._recving_transfers, self._push_senders = defaultdict(list), defaultdict(dict)
        self.consumer_notification_counts_by_req = defaultdict(int)
        self._pending_completion_notifs, self._failed_recv_reqs = Queue(), Queue()
        self._replicated_pcp_done_sending, self._expired_send_reqs = set(), set()
        self._recv_failures, self._pending_recv_notifs = set(), {}
        self._push_writer_wake, self.use_host_buffer, self.tp_rank = Event(), False, 0
        self._sending_transfers, self._sending_transfers_lock = {}, Lock()
        self._send_failures, self._received_kv_checksums = set(), {}

    def shutdown(self): ...


worker = Worker()
# Rank 1 has registered the request, and the prefill node has written to both.
worker._pending_completion_notifs.put(b"a:1")
try:
    worker.get_transfer_results()
except KeyError as error:
    print(f"The worker raises {error!r}.")
    assert error.args == (("prefill", 0),)
else:
    raise AssertionError("It did not raise.")
