"""The event loop on which all requests run, and how a caller's thread waits for it.

A blocking read cannot be interrupted. A task can, and its connection then closes, which tells the
server to stop generating.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from formcast.engine.cancellation import current_scope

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
    inbox: Inbox[Future[_T]] = Inbox()
    future = start(work)
    future.add_done_callback(inbox.put)
    try:
        return inbox.get().result()
    finally:
        future.cancel()


class Inbox(Generic[_T]):
    """A queue from the loop to a caller, whose wait ends if its asyncio call is cancelled."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[list[_T]] = SimpleQueue()

    def put(self, item: _T) -> None:
        self._queue.put([item])

    def get(self) -> _T:
        scope = current_scope.get()
        while not (items := self._queue.get() if scope is None else scope.get(self._queue)):
            pass
        return items[0]
