"""The threads and the clock under a connector. They need no vLLM."""

import asyncio
import queue
import threading
import time
from _thread import get_ident
from concurrent.futures import ThreadPoolExecutor

import pytest

from pagedcheck.adapters.hardware import threads
from pagedcheck.adapters.hardware.event_loop import EventLoop
from pagedcheck.spec.protocols.engine import Hang


class Owner:
    def context(self): ...
    def restore(self, context): ...
    def woken(self, thread): ...
    def land_something(self): ...


def start(thread):
    return threads.running().spawn(thread.name, thread.run, None)


@pytest.fixture
def fake():
    threads.install(start)
    threads.active.append((get_ident(), running := threads.Threads(Owner())))
    yield running
    running.kill(list(running.live))
    threads.active.pop()


def test_a_thread_runs_only_when_it_is_told_to(fake):
    inbox, seen = queue.Queue(), []
    threading.Thread(target=lambda: seen.extend(iter(inbox.get, None))).start()
    inbox.put("first")
    assert seen == []
    fake.run_all()
    inbox.put("second")
    assert seen == ["first"]


def test_a_wait_runs_the_threads_and_moves_the_clock(fake):
    begin = time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: time.sleep(100) or "woke").result() == "woke"
    assert 100 <= time.monotonic() - begin < 300
    with pytest.raises(queue.Empty):
        queue.SimpleQueue().get(timeout=5)


def test_a_deadlock_is_a_hang(fake):
    with pytest.raises(Hang):
        threading.Event().wait()


def test_outside_an_episode_all_is_real():
    threads.install(start)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_ident).result() != get_ident()
    assert time.time() > 1e9


def test_a_coroutine_that_retries_on_errors_ends_after_its_loop_is_closed():
    errors = []

    async def serve(requests):
        while not errors:
            try:
                await requests.get()
            except Exception as error:
                errors.append(error)

    loop = EventLoop()
    task = loop.create_task(serve(asyncio.Queue()))
    loop.call_soon(loop.stop)
    loop.run_forever()
    loop.close()
    task.get_coro().close()
    assert errors == []
