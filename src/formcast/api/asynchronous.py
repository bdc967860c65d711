"""Blocking calls for asyncio: they wait on a thread of a pool, and the event loop stays free.

Compiling, tokenizing and validators run there too, so there is one implementation of every call.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import ParamSpec, TypeVar

from formcast.engine.cancellation import CancelScope, current_scope
from formcast.engine.scheduler import MAX_ROWS

_P = ParamSpec("_P")
_T = TypeVar("_T")


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process: a forked child has none of its parent's threads.

    Threads start as they are needed. Enough can wait at once to fill the largest batch.
    """
    return ThreadPoolExecutor(2 * MAX_ROWS, thread_name_prefix="formcast")


async def in_thread(function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """`function`'s result. Cancelling aborts its calls to the engine, and waits for their rows."""
    context, scope = contextvars.copy_context(), CancelScope()
    context.run(current_scope.set, scope)
    job = _pool(os.getpid()).submit(context.run, partial(function, *args, **kwargs))
    result = asyncio.wrap_future(job)
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        scope.cancel()
        # Nobody wants the outcome any more, and asyncio would log an error that nobody read.
        result.add_done_callback(lambda done: done.cancelled() or done.exception())
        if not job.cancel():
            await asyncio.wait([result])
        raise


async def in_background(stream: Generator[_T, None, None]) -> AsyncGenerator[_T, None]:
    """`stream`, for `async for`."""
    # A task that is cancelled twice gets to `close` while `step` is still unwinding.
    turn = threading.Lock()

    def step() -> _T | None:
        with turn:
            return next(stream, None)

    def close() -> None:
        with turn:
            stream.close()

    try:
        while (item := await in_thread(step)) is not None:
            yield item
    finally:
        await asyncio.shield(asyncio.wrap_future(_pool(os.getpid()).submit(close)))
