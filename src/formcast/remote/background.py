"""The event loop on which all requests run, and how a caller's thread waits for it.

A blocking read cannot be interrupted. A task can, and its connection then closes, which tells the
server to stop generating.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from formcast.engine.cancellation import receive

_T = TypeVar("_T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process, since a forked child inherits the loop but not its thread."""


def start(work: Coroutine[Any, Any, _T]) -> Future[_T]:
    if (loop := _loops.get(os.getpid())) is None:
        new = asyncio.new_event_loop()
        if (loop := _loops.setdefault(os.getpid(), new)) is new:
            threading.Thread(target=loop.run_forever, name="formcast-remote", daemon=True).start()
        else:
            new.close()
    return asyncio.run_coroutine_threadsafe(work, loop)


def wait_for(work: Coroutine[Any, Any, _T]) -> _T:
    done: SimpleQueue[list[Future[_T]]] = SimpleQueue()
    future = start(work)
    future.add_done_callback(lambda _: done.put([future]))
    try:
        return receive(done)[0].result()
    finally:
        future.cancel()
