"""Copies of bytes by address: a device's copy engines, and what the network libraries share."""

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pagedcheck.adapters.engine.device.streams import Stream, queue
from pagedcheck.adapters.hardware.machine import current, here
from pagedcheck.spec.protocols.engine import DeviceFault

Copy = tuple[int, int, int]
"""Target, source and length, as `memmove` takes them."""


class Regions(dict[int, int]):
    """The length of each, by its address."""

    def holds(self, address: int, length: int) -> bool:
        return any(at <= address and address + length <= at + size for at, size in self.items())


class DeviceMemory(Regions):
    pass


class PinnedMemory(Regions):
    pass


def add_cache(words: Any) -> None:
    """That of this process's device."""
    current().state(DeviceMemory)[words.ctypes.data] = words.nbytes
    current().late_writes.watch(words, here().stream)


def move(copies: Iterable[Copy]) -> None:
    with current().late_writes.taken_back():
        for copy in copies:
            ctypes.memmove(*copy)


def _on_stream(stream: Stream, copies: Sequence[Copy]) -> None:
    machine = current()
    device, pinned = machine.state(DeviceMemory), machine.state(PinnedMemory)
    for target, source, length in copies:
        ends = [at for at in (target, source) if not device.holds(at, length)]
        # A plugin's own host memory need not be pinned, and then its bounds are not known.
        if len(ends) == 2 or (ends and pinned and not pinned.holds(ends[0], length)):
            raise DeviceFault(f"a copy of {length} bytes leaves the cache or its host buffer")
    is_load = bool(copies) and device.holds(copies[0][0], 1)

    def complete() -> None:
        machine.cancel(pending)
        machine.log.saw("copy to the device" if is_load else "store")
        move(copies)

    queue.add(complete, stream, is_transfer=True)
    clock, label = dict(stream.clock), f"copy to the {'device' if is_load else 'host'}"
    pending = machine.send("device copy", label, lambda: queue.wait_for(clock))
    if stream.runs_at_once or machine.has_eager_copies:
        stream.synchronize()


def on_current_stream(copies: Iterable[Copy]) -> None:
    _on_stream(queue.current, list(copies))


def swap_blocks_batch(sources: Any, targets: Any, sizes: Any, **_: object) -> None:
    on_current_stream(zip(targets.tolist(), sources.tolist(), sizes.tolist(), strict=True))


def memcpy_batch_async(targets: int, sources: int, sizes: int, count: int, *more: Any) -> int:
    """`cuMemcpyBatchAsync`, which has read its three arrays by the time that it returns."""
    columns = (
        np.frombuffer(ctypes.string_at(at, 8 * count), np.uint64).tolist()
        for at in (targets, sources, sizes)
    )
    _on_stream(more[-1], list(zip(*columns, strict=True)))
    return 0


def register_host(address: int, length: int) -> int:
    current().state(PinnedMemory)[address] = length
    return 0


def copy_blocks(source: Any, target: Any, source_blocks: Any, target_blocks: Any) -> None:
    """A platform's copy to or from a host buffer, for which the host waits."""
    here().stream.synchronize()
    for cache, blocks in ((source, source_blocks), (target, target_blocks)):
        if (block := int(blocks.max())) >= len(cache):
            raise DeviceFault(f"block {block} is copied, of a cache that has {len(cache)}")
    target[target_blocks] = source[source_blocks]
