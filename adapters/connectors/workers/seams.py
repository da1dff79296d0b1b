"""Where vLLM's connectors reach for hardware, and which fake they find there."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable, Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
import uvicorn
import zmq
import zmq.asyncio
from vllm import _custom_ops, envs
from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.distributed.kv_transfer.kv_connector import factory
from vllm.platforms import current_platform

from pagedcheck.adapters.compat import first_module
from pagedcheck.adapters.engine.device import basics
from pagedcheck.adapters.hardware import copies, event_loop, mooncake, sockets, web
from pagedcheck.adapters.hardware.machine import HOSTS, Machine, Process, current, here
from pagedcheck.spec.config import Config, NodeName
from pagedcheck.spec.observations.log import EpisodeLog
from pagedcheck.spec.protocols.network import Network

NEEDED_BY = ("connector-workers",)
_CONNECTORS = ("vllm.distributed.kv_transfer", "vllm.v1.kv_offload", "vllm.v1.simple_kv_offload")


def start_machine(config: Config, network: Network, log: EpisodeLog) -> Machine:
    _install()
    machine = Machine(config, network, log)
    if not config.runner:  # The whole engine has these, and more.
        machine.on_close.enter_context(basics.switched_on())
    machine.on_close.enter_context(basics.replaced(_replacements()))
    return machine


def start_process(node: NodeName, *own: tuple[Any, str, Any]) -> Process:
    shared = [
        (envs, "VLLM_HOST_IP", HOSTS[node]),
        (envs, "VLLM_NIXL_SIDE_CHANNEL_HOST", HOSTS[node]),
        (kv_transfer_state, "_KV_CONNECTOR_AGENT", None),
    ]
    return current().start_process(node, [*shared, *own])


def start_engine_process(node: NodeName) -> None:
    current().engines[node] = start_process(node)
    current().select(node)


def _replacements() -> Iterator[basics.Replacement]:
    platform, connectors = type(current_platform), factory.KVConnectorFactory
    yield connectors, "create_connector", _noting(connectors.create_connector)
    for name in ("Stream", "stream", "current_stream"):
        yield platform, name, staticmethod(getattr(torch.cuda, name))
    yield platform, "set_device", basics.nothing
    yield platform, "insert_blocks_to_device", staticmethod(copies.copy_blocks)
    yield platform, "swap_out_blocks_to_host", staticmethod(copies.copy_blocks)
    yield torch.accelerator, "current_device_index", lambda: 0
    yield _custom_ops, "swap_blocks_batch", copies.swap_blocks_batch
    yield asyncio, "new_event_loop", event_loop.EventLoop
    yield socket, "create_server", web.create_server
    yield uvicorn, "Config", SimpleNamespace
    yield uvicorn, "Server", web.Server
    yield zmq, "Context", sockets.Context
    yield zmq, "Poller", sockets.Poller
    yield zmq.asyncio, "Context", sockets.AsyncContext
    for httpx in filter(None, map(first_module, ("httpx", "httpx2"))):
        yield httpx, "AsyncClient", web.client_for(httpx)


def _noting(create: Callable[..., Any]) -> Any:
    def create_connector(config: Any, role: Any, *arguments: Any, **options: Any) -> Any:
        # On "cpu", NIXL would pin our process to some cores.
        with basics.replaced([(type(current_platform), "device_type", "cuda")]):
            connector = create(config, role, *arguments, **options)
        here().at_shutdown.append(connector.shutdown)
        _drop_finalizers(len(sys.modules))
        return connector

    return staticmethod(create_connector)


@cache
def _drop_finalizers(num_modules: int) -> None:
    """The collector would shut a connector down again, in the middle of some later episode."""
    for name, module in list(sys.modules.items()):
        for each in vars(module).values() if name.startswith(_CONNECTORS) else ():
            if isinstance(each, type) and each.__module__ == name and "__del__" in vars(each):
                del each.__del__  # type: ignore[attr-defined]


class _SharedMemory:
    def __fspath__(self) -> str:
        return str(current().folder)


def _cudart() -> Any:
    """It notes the bounds of a buffer, and fails. Only pinned ones are copied by a kernel."""
    return SimpleNamespace(
        cudaHostRegister=lambda address, length, *_: 1 + copies.register_host(address, length),
        cudaGetLastError=basics.nothing,
    )


def _in(*modules: str, **fakes: Any) -> None:
    if (module := first_module(*modules)) is not None:
        vars(module).update(fakes)


@cache
def _install() -> None:
    os.environ["MOONCAKE_CONFIG_PATH"] = str(mooncake.SETTINGS)
    _in("vllm.distributed.nixl_utils", check_nixl_version=basics.nothing)
    _in("vllm.v1.kv_offload.cpu.shared_offload_region", SHM_PATH=_SharedMemory())
    _in("vllm.v1.kv_offload.tiering.fs.io", O_DIRECT=0)
    _in("vllm.v1.kv_offload.tiering.spec", _reject_workers_across_nodes=basics.nothing)
    cuda = "vllm.v1.kv_offload.cpu.platforms.cuda", "vllm.v1.kv_offload.cpu.host_register"
    _in(*cuda, _load_cudart=_cudart)
    _in("vllm.v1.simple_kv_offload.cuda_mem_ops", _batch_memcpy=(copies.memcpy_batch_async, 1))
    _in(
        "vllm.v1.simple_kv_offload.worker",
        pin_tensor=lambda tensor: copies.register_host(tensor.data_ptr(), tensor.nbytes),
        unpin_tensor=basics.nothing,
    )
