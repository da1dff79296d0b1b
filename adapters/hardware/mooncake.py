"""Mooncake's transfer engine and store, after its `engine.pyi` and its Python API reference.

Both block the calling thread until the bytes have moved, and report errors by a negative number.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pagedcheck.adapters.hardware.copies import Copy, Regions, move
from pagedcheck.adapters.hardware.machine import Fake, current, here
from pagedcheck.adapters.hardware.threads import Signal, now

T = TypeVar("T")
Buffers = Sequence[Sequence[int]]
NO_AVAILABLE_HANDLE, INVALID_PARAMS, OBJECT_NOT_FOUND, TRANSFER_FAIL = -200, -600, -704, -800
SETTINGS = Path(__file__).with_name("mooncake.json")
"""vLLM will not start a store without such a file."""
LEASE_SECONDS = 5.0
"""An object that was looked up or read is not evicted for so long."""


def _over_the_network(label: str, operation: Callable[[], T]) -> T:
    results, landed = list[T](), Signal()

    def land() -> None:
        results.append(operation())
        landed.notify()

    current().send("network copy", label, land)
    landed.wait(lambda: results)
    return results[0]


class _Engines(dict[str, "TransferEngine"]):
    pass


class TransferEngine(Fake):
    def __init__(self) -> None:
        self.machine, self.process, self.registered = current(), here(), Regions()
        self.engines = self.machine.state(_Engines)
        self.port = 15000 + len(self.engines)

    def initialize(self, hostname: str, *_: object) -> int:
        self.engines[f"{self.process.host}:{self.port}"] = self
        return 0

    def get_rpc_port(self) -> int:
        return self.port

    def get_engine(self) -> "TransferEngine":
        return self

    def register_memory(self, address: int, length: int, *_: object) -> int:
        return self.batch_register_memory([address], [length])

    def batch_register_memory(self, addresses: Any, lengths: Any, *_: object) -> int:
        self.registered.update(zip(addresses, lengths, strict=True))
        return 0

    def batch_unregister_memory(self, addresses: Any) -> int:
        return -any(self.registered.pop(address, None) is None for address in addresses)

    def batch_transfer_sync_write(self, peer: str, ours: Any, theirs: Any, lengths: Any) -> int:
        return self._transfer("write", peer, ours, theirs, lengths)

    def batch_transfer_sync_read(self, peer: str, ours: Any, theirs: Any, lengths: Any) -> int:
        return self._transfer("read", peer, ours, theirs, lengths)

    batch_transfer_sync_write_arrays = batch_transfer_sync_write

    def _transfer(self, operation: str, name: str, *columns: Any) -> int:
        peer = self.engines.get(name)
        if peer is None or len({len(column) for column in columns}) != 1:
            return -1
        rows = [(int(a), int(b), int(length)) for a, b, length in zip(*columns, strict=True)]
        if not all(self.registered.holds(a, n) and peer.registered.holds(b, n) for a, b, n in rows):
            return -1
        copies = rows if operation == "read" else [(b, a, length) for a, b, length in rows]

        def land() -> int:
            if not peer.process.is_alive:
                return -1
            fails = self.machine.fails("transfer")
            move(copies[: len(copies) // 2] if fails else copies)
            return -fails

        return _over_the_network(f"Mooncake {operation}", land)


@dataclass
class _Object:
    data: Any
    leased_until: float = 0.0


class _Objects(dict[str, _Object]):
    """Oldest first. The nodes share them."""

    def __init__(self) -> None:
        self.machine = machine = current()
        machine.on_store_fault.append(self._lose_a_segment)
        assert machine.config.connector is not None
        self.capacity = machine.config.connector.store_blocks

    def _lose_a_segment(self) -> None:
        for key in list(self)[len(self) // 2 :]:
            self.machine.log.saw("store fault")
            del self[key]

    def make_room(self) -> bool:
        if not self.capacity or len(self) < self.capacity:
            return True
        self.machine.log.saw("full store")
        victim = next((key for key, each in self.items() if each.leased_until <= now()), None)
        return victim is not None and bool(self.pop(victim))

    def lease(self, key: str) -> _Object | None:
        if (found := self.get(key)) is not None:
            found.leased_until = now() + LEASE_SECONDS
        return found


def _spread(data: Any, addresses: Sequence[int], sizes: Sequence[int]) -> list[Copy]:
    """The copies from an object into its buffers, which may have room to spare."""
    copies, at = [], 0
    for address, size in zip(addresses, sizes, strict=True):
        if length := min(int(size), len(data) - at):
            copies.append((int(address), ctypes.addressof(data) + at, length))
        at += length
    return copies


class MooncakeDistributedStore(Fake):
    def __init__(self) -> None:
        self.machine, self.registered = current(), Regions()
        self.objects = self.machine.state(_Objects)

    def setup(self, *_: object, **__: object) -> int:
        return 0

    def close(self) -> int:
        return 0

    def register_buffer(self, address: int, length: int) -> int:
        self.registered[address] = length
        return 0

    def unregister_buffer(self, address: int) -> int:
        return -(self.registered.pop(address, None) is None)

    def batch_is_exist(self, keys: Sequence[str]) -> list[int]:
        return [int(self.objects.lease(key) is not None) for key in keys]

    def remove_all(self, force: bool = False) -> int:
        gone = [key for key, each in self.objects.items() if force or each.leased_until <= now()]
        for key in gone:
            del self.objects[key]
        return len(gone)

    def batch_put_from_multi_buffers(
        self, keys: Sequence[str], addresses: Buffers, sizes: Buffers, config: object = None
    ) -> list[int]:
        return self._batch("put", self._put, keys, addresses, sizes)

    def batch_get_into_multi_buffers(
        self, keys: Sequence[str], addresses: Buffers, sizes: Buffers, *_: object
    ) -> list[int]:
        return self._batch("get", self._get, keys, addresses, sizes)

    def _batch(self, name: str, operation: Callable[..., int], *columns: Any) -> list[int]:
        if len({len(column) for column in columns}) != 1:
            return [INVALID_PARAMS] * len(columns[0])

        def one(key: str, addresses: Sequence[int], sizes: Sequence[int]) -> int:
            if len(addresses) != len(sizes):
                return INVALID_PARAMS
            if not all(map(self.registered.holds, addresses, sizes)):
                return TRANSFER_FAIL
            if self.machine.fails("transfer"):
                return TRANSFER_FAIL
            return operation(key, addresses, sizes)

        return _over_the_network(f"Mooncake {name}", lambda: list(map(one, *columns)))

    def _put(self, key: str, addresses: Sequence[int], sizes: Sequence[int]) -> int:
        """An object that exists is left as it is, and that counts as a success."""
        if key not in self.objects:
            if not self.objects.make_room():
                return NO_AVAILABLE_HANDLE
            self.objects[key] = _Object(data := ctypes.create_string_buffer(int(sum(sizes))))
            move((source, target, n) for target, source, n in _spread(data, addresses, sizes))
            self.machine.log.saw("store")
        return 0

    def _get(self, key: str, addresses: Sequence[int], sizes: Sequence[int]) -> int:
        if (found := self.objects.lease(key)) is None:
            return OBJECT_NOT_FOUND
        if sum(sizes) < len(found.data):
            return INVALID_PARAMS
        move(_spread(found.data, addresses, sizes))
        return len(found.data)


class ReplicateConfig:
    replica_num, with_soft_pin, preferred_segment = 1, False, ""


MODULES: dict[str, dict[str, object]] = {
    "mooncake": {},
    "mooncake.engine": {"TransferEngine": TransferEngine},
    "mooncake.store": {
        "MooncakeDistributedStore": MooncakeDistributedStore,
        "ReplicateConfig": ReplicateConfig,
    },
}
