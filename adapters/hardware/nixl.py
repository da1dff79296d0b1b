"""NIXL's agent, after `nixl/_api.py` of release 1.5.

A transfer is one-sided: it needs only that the other agent's memory is still registered. Its
notification is sent once its bytes have landed. Notifications to one agent keep their order, and
transfers have none. One that fails may have written part of its target.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from pagedcheck.adapters.hardware.copies import Copy, Regions, move
from pagedcheck.adapters.hardware.machine import Fake, current, here
from pagedcheck.spec.protocols.worker import Pending


class nixlNotFoundError(Exception):
    pass


class nixlInvalidParamError(Exception):
    pass


class nixlRemoteDisconnectError(Exception):
    pass


class _Agents(dict[str, "nixl_agent"]):
    pass


class _Descriptors:
    def __init__(self, agent: "nixl_agent", rows: Any) -> None:
        """A row is an address, a length and a device, and may go on with a stride and a count."""
        self.agent, self.is_released = agent, False
        self.pieces: list[tuple[int, int]] = []
        for address, length, _, *run in np.asarray(rows).tolist():
            stride, count = run or (0, 1)
            if not agent.registered.holds(address, (count - 1) * stride + length):
                raise nixlNotFoundError("NIXL_ERR_NOT_FOUND")
            self.pieces += [(address + index * stride, length) for index in range(count)]

    def pick(self, indices: Any) -> list[tuple[int, int]]:
        indices = np.asarray(indices).tolist()
        if self.is_released or not all(0 <= index < len(self.pieces) for index in indices):
            raise nixlInvalidParamError("NIXL_ERR_INVALID_PARAM")
        return [self.pieces[index] for index in indices]


class _Transfer:
    def __init__(self, peer: "nixl_agent", operation: str, copies: list[Copy], note: bytes) -> None:
        self.peer, self.operation, self.copies, self.note = peer, operation, copies, note
        self.state = "PROC"
        self.pending: Pending | None = None


class nixl_agent(Fake):
    def __init__(self, name: str, config: object = None) -> None:
        self.machine, self.process = current(), here()
        self.agents = self.machine.state(_Agents)
        self.name = f"agent {len(self.agents)}"  # vLLM's name for it is random.
        self.agents[self.name] = self
        self.registered = Regions()
        self.peers: dict[str, nixl_agent] = {}
        self.notifications: dict[str, list[bytes]] = {}
        self.outgoing: dict[str, deque[object]] = defaultdict(deque)

    def create_backend(self, *_: object) -> None:
        pass

    def get_reg_descs(self, ranges: Sequence[Any], mem_type: object = None) -> Sequence[Any]:
        return ranges

    get_xfer_descs = get_reg_descs

    def register_memory(self, ranges: Sequence[Any], *_: object, **__: object) -> Sequence[Any]:
        self.registered.update(each[:2] for each in ranges)
        return ranges

    def deregister_memory(self, ranges: Sequence[Any], *_: object, **__: object) -> None:
        for address, *_ in ranges:
            self.registered.pop(address, None)

    def get_agent_metadata(self) -> bytes:
        return self.name.encode()

    def add_remote_agent(self, metadata: bytes) -> str:
        name = metadata.decode()
        self.peers[name] = self.agents[name]
        return name

    def remove_remote_agent(self, name: str) -> None:
        self.peers.pop(name, None)

    def check_remote_metadata(self, name: str, *_: object) -> bool:
        return name in self.peers

    def _peer(self, name: str) -> "nixl_agent":
        if name not in self.peers:
            raise nixlNotFoundError("NIXL_ERR_NOT_FOUND")
        return self.peers[name]

    def _require_connection(self, peer: "nixl_agent") -> None:
        """The agent forgets a peer that it finds to be gone."""
        if not peer.process.is_alive:
            self.peers.pop(peer.name, None)
            raise nixlRemoteDisconnectError("NIXL_ERR_REMOTE_DISCONNECT")

    def prep_xfer_dlist(self, name: str, rows: Any, *_: object, **__: object) -> _Descriptors:
        return _Descriptors(self if name == "NIXL_INIT_AGENT" else self._peer(name), rows)

    def release_dlist_handle(self, descriptors: _Descriptors) -> None:
        descriptors.is_released = True

    def make_prepped_xfer(
        self,
        operation: str,
        local: _Descriptors,
        local_indices: Any,
        remote: _Descriptors,
        remote_indices: Any,
        notif_msg: bytes = b"",
        **_: object,
    ) -> _Transfer:
        peer = self._peer(remote.agent.name)
        ours, theirs = local.pick(local_indices), remote.pick(remote_indices)
        if not ours or [length for _, length in ours] != [length for _, length in theirs]:
            raise nixlInvalidParamError("NIXL_ERR_INVALID_PARAM")
        pairs = zip(*((ours, theirs) if operation == "READ" else (theirs, ours)), strict=True)
        copies = [(target, source, length) for (target, length), (source, _) in pairs]
        return _Transfer(peer, operation, copies, notif_msg)

    def transfer(self, transfer: _Transfer, notif_msg: bytes = b"") -> str:
        def land() -> None:
            transfer.state = "ERR"
            if not transfer.peer.process.is_alive:
                return
            if self.machine.fails("transfer"):
                move(transfer.copies[: len(transfer.copies) // 2])
                return
            move(transfer.copies)
            transfer.state = "DONE"
            if note := notif_msg or transfer.note:
                self._notify(transfer.peer, note)

        self._require_connection(transfer.peer)
        label = f"NIXL {transfer.operation.lower()} by {self.name}"
        transfer.pending = self.machine.send("network copy", label, land)
        return "PROC"

    def check_xfer_state(self, transfer: _Transfer) -> str:
        if transfer.state == "ERR":
            self._require_connection(transfer.peer)
        return transfer.state

    def get_xfer_telemetry(self, transfer: _Transfer) -> Any:
        size, count = sum(length for *_, length in transfer.copies), len(transfer.copies)
        return SimpleNamespace(xferDuration=1, postDuration=1, totalBytes=size, descCount=count)

    def release_xfer_handle(self, transfer: _Transfer) -> None:
        """It cancels a transfer that is under way."""
        if transfer.pending is not None:
            self.machine.cancel(transfer.pending)

    def send_notif(self, name: str, notif_msg: bytes, backend: object = None) -> None:
        self._require_connection(peer := self._peer(name))
        self._notify(peer, notif_msg)

    def _notify(self, peer: "nixl_agent", message: bytes) -> None:
        def arrive() -> None:
            line.popleft()
            if not self.machine.fails("notification"):
                peer.notifications.setdefault(self.name, []).append(message)

        if not (self.process.is_alive and peer.process.is_alive):
            return
        (line := self.outgoing[peer.name]).append(arrive)
        if not self.machine.is_slow:
            arrive()
            return
        label = f"notification from {self.name} to {peer.name}"
        self.machine.send("message", label, arrive, lambda: line[0] is arrive, peer.process)

    def get_new_notifs(self, *_: object) -> dict[str, list[bytes]]:
        notifications, self.notifications = self.notifications, {}
        return notifications


MODULES: dict[str, dict[str, object]] = {
    "nixl": {},
    "nixl._api": {
        "nixl_agent": nixl_agent,
        "nixl_agent_config": SimpleNamespace,
        "nixl_thread_sync_t": SimpleNamespace(NIXL_THREAD_SYNC_RW=None),
    },
    "nixl._bindings": {
        "nixlRemoteDisconnectError": nixlRemoteDisconnectError,
        "nixlXferTelemetry": SimpleNamespace,
    },
}
