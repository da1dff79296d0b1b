"""asyncio's loop, on the machine's clock."""

import asyncio
from contextlib import suppress
from typing import Any

from pagedcheck.adapters.hardware.threads import Signal, running


class EventLoop(asyncio.BaseEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self._selector, self._woken, self._is_woken = self, Signal(), False
        if (threads := running()) is not None:
            threads.on_close.append(self._end_tasks)

    def _end_tasks(self) -> None:
        """Or the collector would run their `finally` blocks in the middle of a later episode."""
        tasks: list[Any] = list(asyncio.all_tasks(self))
        for task in tasks * 2:  # Twice, since such a block may await.
            with suppress(Exception):
                task.get_coro().close()

    def select(self, timeout: float | None) -> list[object]:
        self._woken.wait(lambda: self._is_woken, timeout)
        self._is_woken = False
        return []

    def call_soon(self, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        """A dead process's coroutines are ended later, maybe after it has closed their loop. An
        error here would reach their `while True: ... except Exception`, which would spin for ever.
        """
        return None if self.is_closed() else super().call_soon(*arguments, **options)

    def _write_to_self(self) -> None:
        self._is_woken = True
        self._woken.notify()

    def _process_events(self, events: object) -> None:
        pass
