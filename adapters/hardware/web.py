"""HTTP between event loops, with no socket."""

from functools import cache
from types import SimpleNamespace
from typing import Any

from pagedcheck.adapters.hardware.machine import Fake, current, here
from pagedcheck.adapters.hardware.sockets import Address, address
from pagedcheck.adapters.hardware.threads import Signal


class _Apps(dict[Address, Any]):
    pass


def create_server(at: tuple[str, int], **_: object) -> Any:
    return SimpleNamespace(getsockname=lambda: at, fileno=lambda: 0, close=lambda: None)


class Server(Fake):
    """uvicorn's. A request runs the app in the caller's loop."""

    def __init__(self, config: Any) -> None:
        self.config, self.started, self.should_exit = config, False, False

    def run(self, sockets: object = None) -> None:
        apps, at = current().state(_Apps), address(f"http://{self.config.host}:{self.config.port}")
        apps[at], self.started = self.config.app, True
        here().at_exit.append(lambda: apps.pop(at, None))
        while not self.should_exit:
            Signal().wait(lambda: False, 1.0)


@cache
def client_for(httpx: Any) -> type:
    """vLLM has used two libraries with this interface."""

    class Transport(httpx.AsyncBaseTransport):  # type: ignore[misc]
        async def handle_async_request(self, request: Any) -> Any:
            machine, at = current(), address(str(request.url))
            app = machine.state(_Apps).get(at)
            if app is None or (at[0] != here().host and machine.fails("connection")):
                raise httpx.ConnectError("All connection attempts failed", request=request)
            return await httpx.ASGITransport(app).handle_async_request(request)

    class AsyncClient(httpx.AsyncClient):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**options, transport=Transport(), trust_env=False)

    return AsyncClient
