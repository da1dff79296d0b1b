"""pyzmq's sockets, blocking and for asyncio. A message is there at once, and what can be late is
the thread that reads it. TCP loses no single message, so a fault breaks the connection.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Sequence
from typing import Any

import zmq

from pagedcheck.adapters.hardware.machine import Fake, current, here, is_not_faked
from pagedcheck.adapters.hardware.threads import Signal

Address = tuple[str, str]
_OWN_HOST = ("", "*", "0.0.0.0", "127.0.0.1", "localhost")
_KINDS = (zmq.REQ, zmq.REP, zmq.ROUTER, zmq.DEALER, zmq.PUSH, zmq.PULL, zmq.PAIR)


class _Bound(dict[Address, "Socket"]):
    def __init__(self) -> None:
        self.numbers = itertools.count(20000)
        self.unsent: dict[Address, list[tuple[Socket, list[bytes]]]] = {}
        """A socket may connect and send before the other end binds."""


def address(url: str) -> Address:
    scheme, _, place = url.partition("://")
    if scheme in ("ipc", "inproc"):
        return here().host, url
    host, _, port = place.partition("/")[0].rpartition(":")
    return here().host if host in _OWN_HOST else host, port


class Socket(Fake):
    def __init__(self, kind: int) -> None:
        if kind not in _KINDS:
            is_not_faked(f"a zmq socket of type {kind}")
        self.kind, self.machine, self.process = kind, current(), here()
        self.bound = self.machine.state(_Bound)
        self.options: dict[int, Any] = {zmq.IDENTITY: b"%d" % next(self.bound.numbers)}
        self.inbox: deque[tuple[Socket, list[bytes]]] = deque()
        self.changed = Signal()
        self.closed = False
        self.remote: Address | None = None
        self.peers: dict[bytes, Socket] = {}
        self.asker: Socket | None = None
        self.monitor: Socket | None = None
        self.process.at_exit.append(self.close)

    def setsockopt(self, option: int, value: Any) -> None:
        self.options[option] = value

    def bind(self, url: str) -> None:
        if (at := address(url)) in self.bound:
            raise zmq.ZMQError(zmq.EADDRINUSE)
        self.bound[at] = self
        for sender, frames in self.bound.unsent.pop(at, ()):
            if not sender.closed:
                self._deliver(sender, frames)

    def bind_to_random_port(self, url: str, *_: object, **__: object) -> int:
        self.bind(f"{url}:{(port := next(self.bound.numbers))}")
        return port

    def connect(self, url: str) -> None:
        self.remote = address(url)

    def get_monitor_socket(self, *_: object) -> "Socket":
        self.monitor = type(self)(zmq.PAIR)
        return self.monitor

    def disable_monitor(self) -> None:
        self.monitor = None

    def _disconnected(self) -> None:
        if self.monitor is not None:
            self.monitor._deliver(self, [zmq.EVENT_DISCONNECTED.to_bytes(6, "little"), b""])

    def _break_from(self, peer: "Socket") -> bool:
        """The peer has our request, and drops its reply with no error."""
        if self.closed or peer.closed or not peer.peers.pop(self.options[zmq.IDENTITY], None):
            return False
        self._disconnected()
        return True

    def close(self, linger: object = None) -> None:
        self.closed = True
        for at in [at for at, socket in self.bound.items() if socket is self]:
            del self.bound[at]
            for peer in self.peers.values():
                peer._disconnected()
        self.changed.notify()

    def __enter__(self) -> "Socket":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _deliver(self, sender: "Socket", frames: list[bytes]) -> None:
        identity = sender.options[zmq.IDENTITY]
        self.peers[identity] = sender
        if self.kind == zmq.ROUTER:
            frames = [identity, *frames]
        elif self.kind in (zmq.REQ, zmq.REP):
            frames = frames[1:]  # The empty frame that ends the envelope.
        self.inbox.append((sender, frames))
        self.changed.notify()

    def _send(self, parts: Sequence[Any]) -> None:
        if self.closed:
            raise zmq.ZMQError(zmq.ENOTSOCK)
        frames = [b""] * (self.kind in (zmq.REQ, zmq.REP)) + [bytes(part) for part in parts]
        if self.remote is None:
            peer = self.peers.get(frames.pop(0)) if self.kind == zmq.ROUTER else self.asker
            if peer is not None and not peer.closed:
                peer._deliver(self, frames)
            return
        if self.kind == zmq.REQ:
            self.inbox.clear()  # A late reply to an earlier request is dropped.
        if self.remote[0] != self.process.host and self.machine.fails("connection"):
            self._disconnected()
        elif (peer := self.bound.get(self.remote)) is not None:
            peer._deliver(self, frames)
            if self.monitor is not None and self.remote[0] != self.process.host:
                self.machine.connections.append(lambda: self._break_from(peer))
        else:
            self.bound.unsent.setdefault(self.remote, []).append((self, frames))
            self._disconnected()

    def _timeout(self, flags: int) -> float | None:
        milliseconds = 0 if flags & zmq.NOBLOCK else self.options.get(zmq.RCVTIMEO, -1)
        return None if milliseconds < 0 else milliseconds / 1000

    def _is_readable(self) -> bool:
        return bool(self.inbox) or self.closed

    def _take(self, copy: bool) -> list[Any]:
        if self.closed:
            raise zmq.ContextTerminated()
        if not self.inbox:
            raise zmq.Again()
        self.asker, frames = self.inbox.popleft()
        return frames if copy else [zmq.Frame(frame, copy=True) for frame in frames]

    def send_multipart(self, parts: Sequence[Any], flags: int = 0, **_: object) -> Any:
        self._send(parts)

    def send(self, data: Any, flags: int = 0, **_: object) -> Any:
        if flags & zmq.SNDMORE:
            is_not_faked("zmq.SNDMORE")
        return self.send_multipart([data])

    def recv_multipart(self, flags: int = 0, copy: bool = True) -> Any:
        self.changed.wait(self._is_readable, self._timeout(flags))
        return self._take(copy)

    def recv(self, flags: int = 0, copy: bool = True) -> Any:
        return self.recv_multipart(flags, copy)[0]

    def poll(self, timeout: float | None = None, flags: int = zmq.POLLIN) -> int:
        if flags & zmq.POLLOUT:
            return zmq.POLLOUT
        self.changed.wait(self._is_readable, None if timeout is None else timeout / 1000)
        return zmq.POLLIN * bool(self.inbox)


class AsyncSocket(Socket):
    async def send_multipart(self, parts: Sequence[Any], flags: int = 0, **_: object) -> None:
        self._send(parts)

    async def recv_multipart(self, flags: int = 0, copy: bool = True) -> Any:
        if not self._is_readable():
            loop = asyncio.get_running_loop()
            woken = loop.create_future()

            def wake() -> None:
                if not loop.is_closed():
                    loop.call_soon_threadsafe(
                        lambda: None if woken.done() else woken.set_result(None)
                    )

            self.changed.waiters.append(wake)
            try:
                await asyncio.wait([woken], timeout=self._timeout(flags))
            finally:
                self.changed.waiters.remove(wake)
        return self._take(copy)

    async def recv(self, flags: int = 0, copy: bool = True) -> Any:
        return (await self.recv_multipart(flags, copy))[0]


class Poller(Fake):
    def __init__(self) -> None:
        self.sockets: list[Socket] = []
        self.changed = Signal()

    def register(self, socket: Socket, flags: int = zmq.POLLIN) -> None:
        self.sockets.append(socket)
        socket.changed.waiters.append(self.changed.notify)

    def poll(self, timeout: float | None = None) -> list[tuple[Socket, int]]:
        def readable() -> list[tuple[Socket, int]]:
            return [(socket, zmq.POLLIN) for socket in self.sockets if socket.inbox]

        self.changed.wait(readable, None if timeout is None else timeout / 1000)
        return readable()


class Context(Fake):
    socket_type = Socket

    def __init__(self, *_: object, **__: object) -> None:
        self.sockets: list[Socket] = []

    @classmethod
    def instance(cls) -> "Context":
        return cls()

    def socket(self, kind: int) -> Socket:
        self.sockets.append(self.socket_type(kind))
        return self.sockets[-1]

    def get(self, option: int) -> int:
        return 1023

    def set(self, option: int, value: int) -> None:
        pass

    def destroy(self, linger: object = None) -> None:
        for socket in self.sockets:
            socket.close()

    term = destroy


class AsyncContext(Context):
    socket_type = AsyncSocket
