"""Pulls for requests that are not prefilled take all of Mooncake's senders from one that is."""

import asyncio
from functools import partial
from unittest.mock import AsyncMock, MagicMock, patch

import harness  # noqa: F401
import msgspec
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector as mooncake

SENDERS = 20  # Twice the default of `num_workers`.
REAL = "_mooncake_sender_listener _sender_worker _handle_side_channel_message send_kv_to_decode"


async def is_answered(num_before):
    """Whether a pull whose KV is ready gets a reply, after so many whose KV is not."""
    inbox, socket = asyncio.Queue(), MagicMock(send_multipart=AsyncMock())
    socket.recv_multipart = inbox.get
    ready = mooncake.SendBlockMeta("ready", "ready", [[1]], asyncio.Event())
    ready.ready.set()
    worker = MagicMock(
        _layerwise=False,
        _xfer_meta_decoder=msgspec.msgpack.Decoder(mooncake.MooncakeXferMetadata),
        _encoder=msgspec.msgpack.Encoder(),
        _handle_control_message=AsyncMock(return_value=False),
        _expire_sends_periodically=AsyncMock(),
        _build_transfer_params=AsyncMock(return_value=([], [], [], [], None)),
        register_worker_with_bootstrap=AsyncMock(),
        reqs_need_send={"ready": ready},
        sender_worker_queue=asyncio.Queue(),
        num_sender_tasks=SENDERS,
        pp_size=1,
    )
    worker.async_zmq_ctx.socket.return_value = socket
    worker.transfer_topo.handshake_target_ranks.return_value = [0]
    worker._prepare_transfer_regions.return_value = [], [], None
    for name in REAL.split():
        setattr(worker, name, partial(getattr(mooncake.MooncakeConnectorWorker, name), worker))
    for name in [*map(str, range(num_before)), "ready"]:
        pull = mooncake.MooncakeXferMetadata("decode", 0, 1, 0, {name: (name, [[1]])}, [], [], [])
        inbox.put_nowait((name, msgspec.msgpack.encode(pull)))
    listener = asyncio.create_task(worker._mooncake_sender_listener(MagicMock()))
    for _ in range(1000):
        await asyncio.sleep(0)
    replies = [call.args[0] for call in socket.send_multipart.call_args_list]
    listener.cancel()
    served = [(name, msgspec.msgpack.decode(reply).get("ok_reqs")) for name, reply in replies]
    assert served in ([], [("ready", ["ready"])]), served
    return bool(served)


with patch.object(mooncake, "_validate_asymmetric_region_lengths", return_value=None):
    answered = {count: asyncio.run(is_answered(count)) for count in (SENDERS - 1, SENDERS)}
print(f"Is a ready pull answered after so many that wait? {answered}")
assert answered == {SENDERS - 1: True, SENDERS: False}
